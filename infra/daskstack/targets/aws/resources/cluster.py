"""Declares the machines, their secrets and logs, and the deadline."""

import base64
import json
from functools import partial
from typing import Any, cast

import pulumi_aws as aws
from pulumi import Input, Output, Resource, ResourceOptions

from daskstack.components.arguments import ClusterArgs, Declared
from daskstack.model import labels
from daskstack.model.codec import dumps, timestamp
from daskstack.model.machines import Group, Role
from daskstack.targets.aws import names
from daskstack.targets.aws.resources import network, roles, user_data
from daskstack.targets.aws.resources.network import tags
from daskstack.targets.aws.settings import AwsSpec
from daskstack.targets.cloud.inventory import Tier
from daskstack.targets.cloud.resources import CloudContext, ResolvedCluster, generation

_NEVER = 4102444800  # A schedule needs a time even when it is switched off.


def provider(
    name: str, region: Input[str], account: Input[str], opts: ResourceOptions | None
) -> aws.Provider:
    """Declare a provider that stores no credentials, and works only in this account."""
    return aws.Provider(
        name,
        region=Output.from_input(region),
        allowed_account_ids=[Output.from_input(account).apply(lambda text: text.partition(":")[2])],
        max_retries=8,  # The default waits most of an hour for capacity that is not there.
        opts=opts,
    )


def declare(args: ClusterArgs) -> Declared:
    return _Cluster(CloudContext(args, user_data.render, provider)).declare()


class _Cluster:
    """Declares one cluster on EC2."""

    def __init__(self, cloud: CloudContext) -> None:
        self.cloud, self.public = cloud, cloud.spec.apply(lambda spec: not spec.private)
        self.network, self.roles = network.declare(cloud), roles.declare(cloud)
        self.schedules = aws.scheduler.ScheduleGroup(
            cloud.name, name=cloud.prefix, tags=cloud.derive(tags), opts=cloud.options()
        )

    def declare(self) -> Declared:
        cloud = self.cloud
        logs = aws.cloudwatch.LogGroup(
            cloud.name,
            name=cloud.identity.apply(names.log_group),
            retention_in_days=30,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        ready = cloud.sweeper(
            Tier.MACHINES,
            logs,
            *map(self._deleting_schedule, cloud.groups),
            *self.network.resources,
            *self.roles.resources,
            subnets=self.network.subnets.apply(dumps),
        )
        instance = self._scheduler(ready)
        named = {"InstanceIds": [instance.id]}
        ending = self._schedule("scheduler", "ec2:terminateInstances", named)
        host = cloud.derive(_reachable, instance.public_ip, instance.private_ip)
        scheduler = cloud.record_scheduler(host, instance.id)

        secrets, generations, pools = {}, {}, []
        for group in cloud.groups:
            config = (its := cloud.of(group)).node_config("worker", instance.private_ip)
            if not group.fallback:  # A pool's groups share its secret.
                secrets[group.pool] = self._secret(its, "worker", config)
            boot = its.user_data("worker", generation(config))
            pools.append(self._workers(its, secrets[group.pool], boot, scheduler))
            generations[group] = generation(boot)
        return cloud.record_pools(scheduler, generations, after=[*pools, ending, ready])

    def _deleting_schedule(self, group: Group) -> Resource:
        name = Output.concat(self.cloud.prefix, group.suffix)
        named = {"AutoScalingGroupName": name, "ForceDelete": True}
        return self._schedule(f"workers{group.suffix}", "autoscaling:deleteAutoScalingGroup", named)

    def _schedule(self, name: str, action: str, arguments: dict[str, Any]) -> Resource:
        cloud = self.cloud
        return aws.scheduler.Schedule(
            f"{cloud.name}-{name}",
            name=name,
            group_name=self.schedules.name,
            state=cloud.cutoff.apply(_schedule_state),
            schedule_expression=cloud.cutoff.apply(_schedule_time),
            flexible_time_window={"mode": "OFF"},
            target={
                "arn": cloud.derive(_action_arn, action),
                "role_arn": self.roles.deadline,
                "input": Output.json_dumps(arguments),
            },
            opts=cloud.options(*self.roles.resources),
        )

    def _secret(self, cloud: CloudContext, role: Role, config: Output[str]) -> Resource:
        title, pool = f"{cloud.name}-{role}{cloud.group.suffix}", cloud.group.pool
        secret = aws.secretsmanager.Secret(
            title,
            name=cloud.identity.cluster_id.apply(partial(names.secret, role=role, pool=pool)),
            recovery_window_in_days=0,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        return aws.secretsmanager.SecretVersion(
            title, secret_id=secret.id, secret_string=config, opts=cloud.options()
        )

    def _scheduler(self, ready: Resource) -> aws.ec2.Instance:
        cloud, hardware = self.cloud, self.cloud.hardware("scheduler")
        marks = cloud.derive(tags, "scheduler")
        secret = self._secret(cloud, "scheduler", cloud.node_config("scheduler"))
        return aws.ec2.Instance(
            f"{cloud.name}-scheduler",
            ami=hardware.machine_image,
            instance_type=hardware.types[0],
            subnet_id=cloud.derive(_subnets, "scheduler", self.network.subnets)[0],
            vpc_security_group_ids=cloud.derive(_groups, self.network.groups["scheduler"]),
            associate_public_ip_address=self.public,
            iam_instance_profile=self.roles.profiles["scheduler"],
            user_data=cloud.launch.user_data,
            user_data_replace_on_change=True,
            instance_initiated_shutdown_behavior="terminate",
            metadata_options={"http_tokens": "required", "http_put_response_hop_limit": 1},
            root_block_device={
                "encrypted": True,
                "kms_key_id": cloud.derive(_disk_key),
                "volume_type": "gp3",
                "volume_size": cloud.disk_gib("scheduler"),
            },
            tags=marks,
            volume_tags=marks,
            opts=cloud.options(ready, secret, delete_before_replace=True),
        )

    def _workers(
        self, cloud: CloudContext, secret: Resource, boot: Output[str], scheduler: Resource
    ) -> Resource:
        title = f"{cloud.name}-workers{cloud.group.suffix}"
        name = Output.concat(cloud.prefix, cloud.group.suffix)
        marks = cloud.derive(_worker_tags, generation(boot))
        template = aws.ec2.LaunchTemplate(
            title,
            name=name,
            image_id=cloud.hardware("worker").machine_image,
            instance_type=cloud.derive(_reserved_type),
            capacity_reservation_specification=cloud.derive(_reservation),
            iam_instance_profile={"name": self.roles.profiles["worker"]},
            user_data=boot.apply(lambda text: base64.b64encode(text.encode()).decode()),
            instance_initiated_shutdown_behavior="terminate",
            metadata_options={"http_tokens": "required", "http_put_response_hop_limit": 1},
            network_interfaces=[
                {
                    "associate_public_ip_address": self.public.apply(json.dumps),
                    "delete_on_termination": "true",
                    "security_groups": cloud.derive(_groups, self.network.groups["worker"]),
                }
            ],
            block_device_mappings=[
                {
                    "device_name": cloud.hardware("worker").root_device,
                    "ebs": {
                        "encrypted": "true",
                        "kms_key_id": cloud.derive(_disk_key),
                        "delete_on_termination": "true",
                        "volume_type": "gp3",
                        "volume_size": cloud.disk_gib("worker"),
                    },
                }
            ],
            tag_specifications=[
                {"resource_type": kind, "tags": marks}
                for kind in ("instance", "volume", "network-interface")
            ],
            tags=cloud.derive(tags),
            opts=cloud.options(secret),
        )
        # AWS checks the deployer's right to launch a version only when a group names it.
        number = template.latest_version.apply(lambda number: f"{number:.0f}")
        version = cloud.by_edition(first="$Latest", later=number)
        return aws.autoscaling.Group(
            title,
            name=name,
            vpc_zone_identifiers=cloud.derive(_subnets, "worker", self.network.subnets),
            min_size=0,
            max_size=cloud.derive(_most_workers),
            # A group replaces machines that fail to boot, without end. So it starts empty, and
            # only a scheduler that works, and that knows when to give up, makes it grow.
            desired_capacity=0,
            mixed_instances_policy=cloud.derive(_instance_mix, template.id, version),
            launch_template=cloud.derive(_only_template, template.id, version),
            # Only the scheduler chooses who leaves, since only it knows who holds data.
            protect_from_scale_in=True,
            suspended_processes=["AZRebalance"],
            wait_for_capacity_timeout="0",
            force_delete=True,
            tags=cloud.derive(_group_tags, marks),
            opts=cloud.options(scheduler, ignore_changes=["desiredCapacity"]),
        )


def _reachable(cluster: ResolvedCluster, public: str, private: str) -> str:
    return private if cluster.spec.private else public


def _subnets(cluster: ResolvedCluster, role: Role, by_zone: dict[str, str]) -> list[str]:
    return [by_zone[zone] for zone in cluster.hardware(role).zones]


def _most_workers(cluster: ResolvedCluster) -> int:
    return cluster.spec.pool_policy(0).group_size


def _worker_tags(cluster: ResolvedCluster, generation: str) -> dict[str, str]:
    stem = {names.GROUP: cluster.group.stem} if cluster.group.suffix else {}
    return tags(cluster, "worker") | stem | {labels.GENERATION: generation}


def _action_arn(cluster: ResolvedCluster, action: str) -> str:
    return f"arn:{roles.partition_of(cluster)}:scheduler:::aws-sdk:{action}"


def _schedule_state(cutoff: float | None) -> str:
    return "ENABLED" if cutoff else "DISABLED"


def _schedule_time(cutoff: float | None) -> str:
    return f"at({str(timestamp(cutoff or _NEVER)).removesuffix('Z')})"


def _groups(cluster: ResolvedCluster, own: str) -> list[str]:
    return [own, *cast(AwsSpec, cluster.spec).security_groups]


def _disk_key(cluster: ResolvedCluster) -> Any:
    return cluster.spec.disk_key


def _reservation(cluster: ResolvedCluster) -> Any:
    id = cluster.spec.capacity_reservation
    return id and {"capacity_reservation_target": {"capacity_reservation_id": id}}


def _reserved_type(cluster: ResolvedCluster) -> Any:
    return cluster.spec.capacity_reservation and cluster.survey.worker.types[0]


def _only_template(cluster: ResolvedCluster, template: str, version: str) -> Any:
    """Return the template of a group with a reservation, which cannot mix types."""
    return cluster.spec.capacity_reservation and {"id": template, "version": version}


def _instance_mix(cluster: ResolvedCluster, template: str, version: str) -> Any:
    if cluster.spec.capacity_reservation:
        return None
    return {
        "instances_distribution": {
            "on_demand_percentage_above_base_capacity": 0 if cluster.spec.spot else 100,
            "spot_allocation_strategy": "price-capacity-optimized",
        },
        "launch_template": {
            "launch_template_specification": {"launch_template_id": template, "version": version},
            "overrides": [{"instance_type": name} for name in cluster.survey.worker.types],
        },
    }


def _group_tags(
    cluster: ResolvedCluster, marks: dict[str, str]
) -> list[aws.autoscaling.GroupTagArgs]:
    """Return the group's own tags. Instances get the template's, to keep their generation."""
    if not cluster.is_first_edition and len((hardware := cluster.survey.worker).zones) > 1:
        marks = marks | {names.ZONE: cluster.survey.home_zone(hardware)}
    return [
        aws.autoscaling.GroupTagArgs(key=key, value=value, propagate_at_launch=False)
        for key, value in marks.items()
    ]
