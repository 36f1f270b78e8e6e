"""Clusters that are declared by the real engine, and whose machines never boot."""

import itertools
import json
import os
import subprocess
import time
from unittest import mock

import pytest

from daskstack import ConfigError
from daskstack.settings import schema
from daskstack.system import paths
from daskstack.targets.aws.common import names
from daskstack.targets.common.protocol import Setback, backend_of
from tests.clouds.probes import DAY, declare
from tests.conftest import on
from tests.harness import until
from tests.harness.clouds import LISTED
from tests.simulation.aws.corrections import MFA_CODE
from tests.simulation.aws.instance import LOCAL_DISK

both = on("aws-listed", "gcp-listed")
WITH_GPUS_AND_DISKS = {"aws": "g6.xlarge", "gcp": "a3-highgpu-8g"}
TWO_TYPES = {"aws": ("m6i.2xlarge", "m5.2xlarge"), "gcp": ("n2-standard-4", "n1-standard-8")}


def would_work(box):
    """The cheapest test of every rule, route, permission and schedule."""
    cloud = box.target.cloud
    cloud.create_buckets("raw", "out", "closed")
    box.baseline = cloud.inventory()
    cluster = declare(box, read_buckets="raw", write_buckets="out", cluster_timeout="1d")
    assert len({cloud.place_of(machine) for machine in cluster.machines("worker")}) == 1
    cluster.check_the_firewall()
    cluster.check_that_nodes_can_start()
    buckets = {"read raw", "read out", "write out", "read public"}
    for role, more in {"scheduler": {"read records", "write records"}, "worker": set()}.items():
        assert cloud.rights_of(cluster.machines(role)[0]) == buckets | more | {f"secret {role}"}
    if cloud.name == "aws":
        assert cloud.may_write_the_schedulers_log(cluster.scheduler)
        assert not cloud.may_write_the_schedulers_log(cluster.machines("worker")[0])
    cluster.check_the_records()
    cluster.check_that_nodes_can_leave()
    cluster.check_what_each_end_leaves()
    cluster.check_the_deadline(DAY)
    assert cloud.violations == []


def hosts_would_boot(box):
    """The cheapest test of every boot line. Hosts run their user data, but start no node."""
    cloud = box.target.cloud
    cloud.use_docker()
    cloud.boots, cloud.runs_nodes = True, False
    cluster = declare(box, n_workers="0", worker_vm_types=WITH_GPUS_AND_DISKS[cloud.name])
    cluster.resize(1)
    scheduler, (worker,) = cluster.scheduler, cluster.machines("worker")
    for machine in (scheduler, worker):
        until(lambda m=machine: m.options or m.failures or not m.alive, timeout=90)
        assert machine.options and not machine.failures, machine.failures
    assert worker.driver_folder(worker.options)
    assert cloud.admits(scheduler, worker, 40000)
    (scratch,) = (each[: -len(":/tmp")] for each in worker.options.volume if each.endswith(":/tmp"))
    disk = "/dev/md0" if cloud.name == "gcp" else LOCAL_DISK
    assert (disk, scratch) in worker.mounts
    assert any(argv[0] == "mkfs.ext4" and argv[-1] == disk for argv in worker.history)
    assert worker.execute(worker.host, "ls", "-ld", scratch).startswith(b"drwxrwxrwt")
    assert cloud.name == "aws" or worker.can_execute_in(scratch)
    until(lambda: "boot: starting the node" in cluster.log(worker), timeout=30)
    assert cluster.log(worker).count("boot: pulling") == 1
    assert "the node's first line" in cluster.log(worker)

    until(lambda: ["docker", "wait"] in [argv[:2] for argv in worker.history], timeout=30)
    worker.shut_down()
    until(lambda: not worker.alive, timeout=60)
    assert worker.history[-1][:2] == ["docker", "stop"]
    assert worker.options.stop_signal == "HUP"
    scheduler.run(["docker", "stop", "its node exits"])
    until(lambda: not scheduler.alive, timeout=30)
    assert cloud.violations == []


def a_failed_boot_would_end(box):
    cloud = box.target.cloud
    cloud.use_docker()
    cloud.boots, cloud.runs_nodes = True, False
    cluster = declare(box, n_workers="0")
    until(lambda: cluster.scheduler.options)
    cloud.faults.add("run refused")
    cluster.resize(1)
    worker = cloud.started[-1]
    until(lambda: not worker.alive, timeout=60)
    assert "Error response from daemon" in cluster.log(worker)


def changes(box):
    steps = json.loads(box.pulumi("preview", "--json").stdout)["steps"]
    return [(s["op"], s["urn"], s.get("diffReasons")) for s in steps if s["op"] != "same"]


@on(*LISTED)
def test_the_declared_cluster_would_work(box, cloud):
    if box.target.name == "fargate":  # Its deployer needs no right to launch an instance.
        cloud.ec2_policy = cloud.deployer_policy
    would_work(box)
    box.pulumi("destroy", "--yes", "--skip-preview")
    assert box.leftovers() == []


def first_workers_start_once(box):
    """A client and the scheduler ask at once, and then the scheduler is heard from no more."""
    cloud = box.target.cloud
    cluster = declare(box, n_workers="0")
    with cluster.inside(cluster.scheduler):
        (schedulers := cluster.pool()).listing()
    cluster.pool().start(2)
    with cluster.inside(cluster.scheduler):
        schedulers.resize(2, [])
    cluster.pool().start(2)
    cloud.await_tick()
    dead, living = cluster.machines("worker")

    cloud.delete_by_hand(dead.id)
    cloud.await_tick()
    assert cluster.machines("worker") == [living]

    with cluster.inside(cluster.scheduler):
        ended = [machine for machine in schedulers.listing().machines if machine.state == "exited"]
        schedulers.resize(2, ended)
    assert len(cluster.machines("worker")) == 2


@on("aws-listed")
@pytest.mark.thorough
@pytest.mark.parametrize("faults", [[], ["dead members stay"]])
def test_the_first_workers_start_once_and_only_the_scheduler_replaces_them(box, cloud, faults):
    cloud.faults.update(faults)
    first_workers_start_once(box)


@both
@pytest.mark.thorough
@pytest.mark.parametrize("check", [hosts_would_boot, a_failed_boot_would_end])
def test_the_user_data_runs(docker_target, box, check):
    check(box)


@both
@pytest.mark.thorough
def test_workers_and_then_the_scheduler_can_change_after_scaling(box, cloud):
    cluster = declare(box, n_workers="0", connect_timeout="1s")
    cluster.resize(1)
    assert changes(box) == []
    before = cluster.listing().generation
    first, second = TWO_TYPES[cloud.name]
    cloud.sold_out = [f"*/{first}", f"{cloud.region}*a/*"]
    box.pulumi("config", "set", "worker_vm_types", json.dumps([first, second]))
    # The last step asks the scheduler whether it has seen the change, and there is none.
    assert "Cannot reach the scheduler" in box.pulumi("up", "-yf", status=None).stdout
    cluster.grow(2)
    generations = {machine.generation for machine in cluster.listing().machines}
    assert generations == {before, cluster.listing().generation} != {before}
    zone, kind = cloud.place_of(cluster.machines("worker")[-1]).split("/")
    assert (zone[-1] != "a", kind) == (True, second)

    cloud.sold_out = []
    box.pulumi("config", "set", "tags", '{"team": "ml"}')
    box.pulumi("up", "--yes", "--skip-preview")
    cluster.resize(0)
    cluster.grow(1)
    assert cloud.unlabelled("team", "ml") == []
    assert changes(box) == []
    box.pulumi("destroy", "--yes", "--skip-preview")
    assert box.leftovers() == []


@on("aws-listed")
@pytest.mark.thorough
def test_an_aws_companys_settings_reach_the_machines(box, cloud):
    theirs, iam = cloud.create_users_network(), cloud.client("iam")
    statement = {"Effect": "Allow", "Action": "sqs:*", "Resource": "*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    policy = iam.create_policy(PolicyName=box.name, PolicyDocument=document)["Policy"]["Arn"]
    place = {"GroupName": "audit", "Description": "audit", "VpcId": theirs["network"]}
    group = cloud.client("ec2").create_security_group(**place)["GroupId"]
    image = cloud.client("ec2").register_image(Name=box.name)["ImageId"]
    cloud.backend("ec2").amis[image].architecture = "x86_64"
    key = cloud.client("kms").create_key()["KeyMetadata"]["Arn"]
    box.baseline, cloud.sold_out = cloud.inventory(), ["*/g6.xlarge"]
    cluster = declare(
        box,
        **theirs,
        private="yes",
        permissions_boundary=policy,
        node_policies=policy,
        security_groups=group,
        machine_image=image,
        disk_key=key,
        capacity_reservation=cloud.reserve("g6.xlarge", "us-east-1b"),
        scheduler_port="443",
    )
    cluster.resize(1)
    (worker,) = cluster.machines("worker")
    assert cloud.place_of(worker) == "us-east-1b/g6.xlarge"
    for machine in (cluster.scheduler, worker):
        (disk,) = machine.launch["BlockDeviceMappings"]
        assert (machine.record.image_id, disk["Ebs"]["KmsKeyId"]) == (image, key)
        assert (disk["DeviceName"], disk["Ebs"]["Throughput"]) == ("/dev/sda1", 250)
        assert group in machine.groups
        role = iam.get_role(RoleName=machine.profile)["Role"]
        assert role["PermissionsBoundary"]["PermissionsBoundaryArn"] == policy
        assert cloud.permit(machine, "sqs:SendMessage", "a queue")
    for port in (443, 8786, 8787):
        assert cloud.admits("172.30.9.9", cluster.scheduler, port) == (port == 443)
    box.pulumi("destroy", "--yes", "--skip-preview")
    assert box.leftovers() == []


@on("gcp-listed")
@pytest.mark.thorough
def test_a_google_companys_settings_reach_the_machines(box, cloud):
    image = {"name": "approved", "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}]}
    cloud.compute.add(path := "projects/ours/global/images/approved", image)
    cloud.org_policies = {
        "compute.requireShieldedVm": {"booleanPolicy": {"enforced": True}},
        "compute.trustedImageProjects": {"listPolicy": {"allowedValues": ["projects/ours"]}},
    }
    key = "projects/simulated/locations/us-central1/keyRings/ring/cryptoKeys/key"
    reservation = cloud.reserve("g2-standard-8", "us-central1-c")
    box.baseline, cloud.sold_out = cloud.inventory(), ["*/g2-*"]
    cluster = declare(
        box,
        machine_image=path,
        disk_key=key,
        node_roles="roles/storage.objectViewer",
        capacity_reservation=reservation,
        scheduler_port="443",
    )
    cluster.check_the_firewall(client_ports=[443])
    assert {cloud.place_of(m) for m in cluster.machines("worker")} == {
        "us-central1-c/g2-standard-8"
    }
    for machine in cloud.machines.values():
        assert machine.item["disks"][0]["diskEncryptionKey"]["kmsKeyName"] == key
        assert cloud.allows(machine.email, "storage.objects.get", "projects/simulated/bucket")
    scheduler, (worker, _) = cluster.scheduler, cluster.machines("worker")
    assert not cloud.allows(scheduler.email, "compute.instances.setMetadata", scheduler.path)
    with cluster.inside(worker) as instance:
        assert not instance.has_notice()
        worker.in_maintenance = True
        assert instance.has_notice()
    box.pulumi("destroy", "--yes", "--skip-preview")
    assert box.leftovers() == []


@both
@pytest.mark.thorough
def test_the_scheduler_goes_to_a_zone_that_has_capacity(box, cloud):
    cloud.sold_out = [f"{cloud.region}*a/*"]
    cloud.faults.add("new accounts unknown")
    up = box.start_up(n_workers=0)
    said = "".join(itertools.takewhile(lambda line: "worker pool" not in line, up.stderr))
    assert "no capacity for the scheduler" in said
    assert ("is tried again" in said) == (cloud.name == "gcp")
    (scheduler,) = cloud.machines.values()
    assert cloud.place_of(scheduler).partition("/")[0].endswith("b")
    up.terminate()
    up.communicate()
    assert box.leftovers() == []


@on("aws-listed")
@pytest.mark.thorough
def test_a_profile_with_mfa_asks_once_and_serves_the_engine(box, cloud, tmp_path):
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = BASE\naws_secret_access_key = x\n"
        "[profile work]\nsource_profile = base\nrole_arn = arn:aws:iam::111111111111:role/work\n"
        "mfa_serial = arn:aws:iam::111111111111:mfa/ann\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        del box.environment[name]
    box.environment |= {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_PROFILE": "work"}
    box.environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(paths.cache().parent)}
    preview = ["preview", box.name, "--json", *box.flags()]
    assert "needs an MFA code" in box.run(*preview, status=1).stderr

    ours, terminal = os.openpty()
    os.write(ours, f"{MFA_CODE}\n".encode())
    subprocess.run(["daskstack", *preview], env=box.environment, stdin=terminal, check=True)
    up = box.start_up(n_workers=0)
    assert any("worker pool" in line for line in up.stderr)
    up.terminate()
    up.communicate()
    assert box.leftovers() == []
    assert cloud.calls.count(("deployer", "sts:AssumeRole")) == 1


@on("gcp-listed")
@pytest.mark.thorough
def test_a_worker_that_waits_in_an_empty_zone_is_asked_for_anew(box, cloud, monkeypatch):
    cloud.sold_out = ["*/e2-standard-4"]
    cluster = declare(box, n_workers="1")
    cloud.sold_out = ["*-a/*"]
    assert [machine.state for machine in cluster.listing().machines] == ["queued"]
    cluster.grow(1)
    (worker,) = cluster.machines("worker")
    assert cloud.place_of(worker) == "us-central1-b/e2-standard-4"

    cloud.sold_out = ["*"]  # The group may use any zone by now, and waits in each for a while.
    cluster.resize(2)
    cloud.sold_out = ["*-a/*", "*-c/*"]
    monkeypatch.setattr("daskstack.targets.gcp.pool.ZONE_PATIENCE_SECONDS", 0)
    cluster.grow(2)

    checked = schema.validate({"target": "gcp", "worker_vm_types": "a2-highgpu-1g"})
    with pytest.raises(ConfigError, match="Workers run in us-central1-b"):
        backend_of(cluster.identity).preflight(checked, cluster.identity, None)


@on("aws-listed")
@pytest.mark.thorough
def test_a_new_accounts_held_launch_is_waited_for(box, cloud):
    cloud.faults.add("account held")
    up = box.start_up(n_workers=0)
    assert any(Setback.HELD.value in line for line in up.stderr)
    cloud.faults.clear()
    until(lambda: cloud.machines)
    up.terminate()
    up.communicate()
    assert box.leftovers() == []


@on("aws-listed")
@pytest.mark.thorough
def test_a_refused_launch_is_told_at_once_and_a_large_scale_down_takes_rounds(box, cloud):
    cluster = declare(box, n_workers="0")
    cloud.most_machines = 4
    with cluster.inside(cluster.scheduler):
        (pool := cluster.pool()).listing()
        pool.resize(4, [])
        *workers, refusal = pool.listing().machines
        assert (len(workers), refusal.state, refusal.over_quota) == (3, "exited", True)
        with mock.patch("daskstack.targets.aws.ec2.pool.ROUND_SECONDS", -1):
            pool.resize(1, workers[1:])
        assert len(cluster.machines("worker")) == 3
        pool.listing()
        pool.resize(1, workers[1:])
    assert len(cluster.machines("worker")) == 1


@on("aws-listed")
@pytest.mark.thorough
def test_the_end_of_a_log_is_read_without_its_start(box, cloud):
    identity, logs = declare(box, n_workers="0").identity, cloud.client("logs")
    stream = {"logGroupName": names.log_group(identity), "logStreamName": "scheduler"}
    logs.create_log_stream(**stream)
    lines = [{"timestamp": int(time.time() * 1e3), "message": f"line {n}"} for n in range(500)]
    logs.put_log_events(**stream, logEvents=lines)
    read = backend_of(identity)._open_stream(identity, "scheduler", tail=2)
    assert b"".join(read(True)) == b"line 498\nline 499\n"
