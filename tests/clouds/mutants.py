"""Measures the simulator: `make mutants` breaks both programs, one line at a time.

Each mutant is given to the cheapest test that should notice, and is caught if that test fails.
The declarations' snapshots would notice every one, and so are not used.
"""

import shutil

import pytest

from daskstack import DaskStackError
from tests.clouds.test_declared import (
    a_failed_boot_would_end,
    first_workers_start_once,
    hosts_would_boot,
    would_work,
)
from tests.clouds.test_fargate import only_the_scheduler_chooses_who_leaves
from tests.harness import ROOT
from tests.simulation.machine import FailureError

NOTHING = ""


def without(*actions):
    return {action: (f'"{action}"', '"sts:GetCallerIdentity"') for action in actions}


# By test and file. Each mutant has a name, the text that it replaces, and the new text.
AWS = {
    (would_work, "aws/common/resources/network.py"): {
        "clients shut out": ("cidr_blocks=cluster.survey.ingress", 'cidr_blocks=["10.0.0.0/8"]'),
        "everyone admitted": ("cidr_blocks=cluster.survey.ingress", "cidr_blocks=[ANYWHERE]"),
        "port range short": ("to_port=last", "to_port=first"),
        "workers shut out": ("rule(SCHEDULER_PORTS, security_groups=[workers]),", NOTHING),
        "scheduler to workers": (
            '"scheduler": scheduler, "workers": workers',
            '"workers": workers',
        ),
        "workers to workers": (', "workers": workers}', "}"),
        "scheduler egress": ("cidr_blocks=[ANYWHERE]", "cidr_blocks=[NETWORK_RANGE]"),
        "worker egress": ("cidr_ipv4=ANYWHERE", "cidr_ipv4=NETWORK_RANGE"),
        "internet route": ('"cidr_block": ANYWHERE', '"cidr_block": "172.16.0.0/12"'),
        "subnet not routed": (
            "route_table_id=table, opts",
            "route_table_id=vpc.default_route_table_id, opts",
        ),
    },
    (would_work, "aws/common/resources/rights.py"): {
        **without(
            *("secretsmanager:GetSecretValue", "logs:CreateLogStream"),
            *("ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"),
            "secretsmanager:DeleteSecret",
        ),
        "logs not written": (
            '"logs:CreateLogStream", "logs:PutLogEvents"',
            '"logs:CreateLogStream"',
        ),
        "workers forge the log": ('{"Effect": "Deny"}', "{}"),
        "bucket not written": ('["s3:PutObject", ', "["),
        "records not written": ('"s3:GetObject", "s3:PutObject", ', '"s3:GetObject", '),
        "workers have the records": ('role == "scheduler" and reach', "reach"),
        "bucket not read": ('allow("s3:GetObject", *writes', 'allow("s3:GetObjectAcl", *writes'),
        "every bucket read": (' | {"Condition": {"StringNotEquals": strangers}}', NOTHING),
        "schedules not trusted": ('f"schedule-group/{reach.prefix}"', '"schedule-group/default"'),
    },
    (would_work, "aws/ec2/resources/rights.py"): {
        **without(
            *("autoscaling:TerminateInstanceInAutoScalingGroup", "ec2:DescribeInstances"),
            *("autoscaling:SetDesiredCapacity", "autoscaling:DescribeAutoScalingGroups"),
            *("autoscaling:DescribeScalingActivities", "autoscaling:DeleteAutoScalingGroup"),
            *("ec2:TerminateInstances", "autoscaling:LaunchInstances"),
            *("ec2:CreateFleet", "ec2:DescribeLaunchTemplateVersions"),
        ),
        "EC2 not trusted": ('"ec2.amazonaws.com"', '"lambda.amazonaws.com"'),
    },
    (would_work, "aws/common/resources/cluster.py"): {
        "schedules off": ('"ENABLED" if', '"DISABLED" if'),
        "schedules late": ("cutoff or _NEVER", "_NEVER"),
    },
    (would_work, "aws/ec2/resources/cluster.py"): {
        "disks kept": ('"true",\n                        "volume_type"', '"false", "volume_type"'),
        "wrong device": ('cloud.hardware("worker").root_device', '"/dev/sdf"'),
        "workers only stop": (
            '.decode()),\n            instance_initiated_shutdown_behavior="terminate"',
            '.decode()), instance_initiated_shutdown_behavior="stop"',
        ),
        "no public address": ("self.public.apply(json.dumps)", '"false"'),
        "group not forced": ('"ForceDelete": True', '"ForceDelete": False'),
        "scheduler only read": ('"ec2:terminateInstances"', '"ec2:describeInstances"'),
        "every zone": ("instances.ZONE:", '"zone":'),
        "latest template": ('f"{number:.0f}"', '"$Latest"'),
    },
    (first_workers_start_once, "aws/ec2/resources/cluster.py"): {
        "group replaces machines": ('"AZRebalance", REPLACING]', '"AZRebalance"]'),
    },
    (hosts_would_boot, "aws/ec2/resources/user_data.py"): {
        "no login": ("if registry else", "if False else"),
        "disk not found": ("do disk=$device;", "do :;"),
        "driver not awaited": ("_AWAIT_DRIVER if gpu", "_AWAIT_DRIVER if False"),
        "no GPU runtime": ("{_GPUS}", NOTHING),
        "one log stream": ('awslogs-stream="$machine"', "awslogs-stream=all"),
    },
    (a_failed_boot_would_end, "aws/ec2/resources/user_data.py"): {
        "failure not shipped": ("trap 'wait; ship_log' EXIT", NOTHING),
    },
    (hosts_would_boot, "common/cloud/boot.py"): {
        "stays on": ("SuccessAction=poweroff\n", NOTHING),
        "unit not started": ('"enable", "--now",', '"enable",'),
        "disk not formatted": ('mkfs.ext4 -q -F -E nodiscard "$disk"', NOTHING),
        "disk not mounted": ('mount "$disk" {scratch}', NOTHING),
        "scratch closed": ("chmod 1777", "chmod 755"),
        "scratch not given": ("--volume {scratch}:/tmp", NOTHING),
        "no time to drain": ("""trap 'docker stop "$container"' TERM""", NOTHING),
        "wrong signal": ("--stop-signal HUP", "--stop-signal KILL"),
    },
    (a_failed_boot_would_end, "common/cloud/boot.py"): {
        "failure stays on": ("FailureAction=poweroff\n", NOTHING),
    },
}
FARGATE = {
    (would_work, "aws/fargate/resources/rights.py"): {
        **without(
            *("ecs:ListTasks", "ecs:DescribeTasks", "ecs:UpdateTaskProtection"),
            *("ecs:DescribeServices", "ecs:UpdateService", "ecs:DeleteService"),
        ),
        "nodes stop no task": ('"ecs:StopTask", own', "own"),
        "deadline stops no task": ('"ecs:StopTask", on', '"ecs:ListTasks", on'),
        "another cluster listed": ('f"cluster/{reach.prefix}"', '"cluster/default"'),
        "ECS not trusted": ('"ecs-tasks.amazonaws.com"', '"ec2.amazonaws.com"'),
    },
    (would_work, "aws/fargate/resources/cluster.py"): {
        "scheduler has no public address": ('"ENABLED" if public', '"DISABLED" if public'),
        "workers have no public address": (
            '"assign_public_ip": self.public',
            '"assign_public_ip": False',
        ),
        "scheduler's firewall": ('self._firewalls("scheduler")', 'self._firewalls("worker")'),
        "workers' firewall": ('self._firewalls("worker")', 'self._firewalls("scheduler")'),
        "service not forced": ('"Force": True', '"Force": False'),
        "another task stopped": ('"Task": task.id', '"Task": "0"'),
    },
    (would_work, "aws/fargate/resources/container.py"): {
        "another log group": ("names.log_group(identity)", '"/ecs/dask"'),
        "another role's secret": ("identity.cluster_id, role,", 'identity.cluster_id, "worker",'),
    },
    (only_the_scheduler_chooses_who_leaves, "aws/fargate/resources/rollout.py"): {
        "the busy service changed": ("emptier = min(", "emptier = max("),
    },
    (only_the_scheduler_chooses_who_leaves, "aws/fargate/resources/cluster.py"): {
        "never spot": ('"FARGATE_SPOT" if', '"FARGATE" if'),
    },
}
GCP = {
    (would_work, "gcp/resources/network.py"): {
        "clients shut out": ("source_ranges=clients", 'source_ranges=["10.0.0.0/8"]'),
        "workers shut out": ('source_tags=tags("worker")', 'source_tags=tags("scheduler")'),
        "scheduler to workers": ("source_tags=tags(*ROLES)", 'source_tags=tags("worker")'),
        "port range short": ('{"protocol": "tcp"}', '{"protocol": "tcp", "ports": ["1-9000"]}'),
        "others admitted": ("PRIORITY + 1", "PRIORITY + 101"),
        "egress denied": (
            'source_ranges=["0.0.0.0/0"],',
            'direction="EGRESS", destination_ranges=["0.0.0.0/0"],',
        ),
        "internet route": (
            "auto_create_subnetworks=False",
            "auto_create_subnetworks=False, delete_default_routes_on_create=True",
        ),
    },
    (would_work, "gcp/resources/accounts.py"): {
        "group not got": ('("get", "list", "update")', '("list", "update")'),
        "group not listed": ('("get", "list", "update")', '("get", "update")'),
        "group not resized": ('("get", "list", "update")', '("get", "list")'),
        "no deletion": ('"compute.instances.delete"', '"compute.instances.list"'),
        "start not read": ('"compute.instances.get"', '"compute.instances.list"'),
        "any deletion": (", deleting, only_the_scheduler)", ", deleting)"),
        "deadline not granted": ('in ("scheduler", "deadline")', 'in ("scheduler",)'),
        "no logs": ("roles/logging.logWriter", "roles/logging.viewer"),
        "no image": ("roles/artifactregistry.reader", "roles/viewer"),
        "bucket not written": ("roles/storage.objectUser", "roles/storage.objectViewer"),
        "bucket written": ("roles/storage.objectViewer", "roles/storage.objectUser"),
    },
    (would_work, "gcp/resources/records.py"): {
        "records not written": ("storage.objectUser", "storage.objectViewer"),
        "workers have the records": ('emails["scheduler"]', 'emails["worker"]'),
        "records may be public": ('"enforced"', '"inherited"'),
        "records billed for a week": ('_seconds": 0', '_seconds": 604800'),
    },
    (would_work, "gcp/resources/cluster.py"): {
        "secrets stay": ("expire_time=cast(Output[str], cloud.timer.apply(timestamp)),", NOTHING),
        "no secret": ("secretmanager.secretAccessor", "secretmanager.viewer"),
        "no public address": ("[] if cluster.spec.private else", "[] if True else"),
        "every zone": ("shape=ONE_ZONE", 'shape="ANY"'),
        "jobs paused": ("operator.not_", "bool"),
        "jobs late": ("cron(when or 0)", "cron(when + 3600)"),
        "range of one minute": ("{min(int(minute), 58)}-59", "{minute}-{minute}"),
        "disks kept": ('"auto_delete": True', '"auto_delete": False'),
        "group not emptied": ("resize?size=0", "resize?size=1"),
        "scheduler only read": ('"scheduler", "DELETE"', '"scheduler", "GET"'),
    },
    (hosts_would_boot, "gcp/resources/user_data.py"): {
        "read-only home": ("export HOME={home}", NOTHING),
        "no login": ("log_in if names", '"true" if names'),
        "ports closed": ("1024:65535", "1024:9000"),
        "no driver": ("driver || driver || driver", NOTHING),
        "driver cannot run": ("mount -o remount,exec /var/lib/nvidia", NOTHING),
        "scratch cannot run": ("list(_EXECUTABLE_SCRATCH)", "[]"),
        "one disk": ("prepare += _STRIPE", "pass"),
    },
    (hosts_would_boot, "common/cloud/boot.py"): {
        "boot log dropped": ("SyslogLevel=warning\n", NOTHING)
    },
}
MUTANTS = [
    pytest.param(f"{cloud}-listed", test, file, *change, id=f"{cloud}: {name}")
    for cloud, table in {"aws": AWS, "fargate": FARGATE, "gcp": GCP}.items()
    for (test, file), changes in table.items()
    for name, change in changes.items()
]


def mutated(file, old, new):
    text = (ROOT / "infra/daskstack/targets" / file).read_text()
    assert text.count(old) == 1, f"{file} has {old!r} {text.count(old)} times"
    compile(text := text.replace(old, new), file, "exec")
    return text


@pytest.mark.parametrize(("target", "test", "file", "old", "new"), MUTANTS, indirect=["target"])
def test_it_is_caught(docker_target, box, cloud, tmp_path, test, file, old, new):
    shutil.copytree(ROOT / "infra/daskstack", tmp_path / "daskstack")
    (tmp_path / "daskstack/targets" / file).write_text(mutated(file, old, new))
    box.environment["PYTHONPATH"] = str(tmp_path)  # Only Pulumi's program is the mutant.
    with pytest.raises((AssertionError, DaskStackError, FailureError, ValueError)) as caught:
        test(box)
    violations, cloud.violations = cloud.violations, []
    cause = str(violations[0] if violations else caught.traceback[-1].statement).strip()
    print(cause)
    # A program that crashes, or a simulator that does, proves nothing.
    assert "Traceback" not in f"{caught.value} {violations}"
    assert violations or "Diagnostics:" not in str(caught.value)
