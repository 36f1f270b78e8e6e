"""Declares what every cluster has around its machines: secrets, logs and the deadline."""

from functools import partial
from typing import Any, cast

import pulumi_aws as aws
from pulumi import Input, Output, Resource, ResourceOptions

from daskstack.model import labels
from daskstack.model.codec import timestamp
from daskstack.model.machines import Role
from daskstack.targets.aws.common import names
from daskstack.targets.aws.common.resources import network, roles
from daskstack.targets.aws.common.resources.network import tags
from daskstack.targets.aws.common.resources.rights import Reach, Rights
from daskstack.targets.aws.common.settings import AmazonSpec
from daskstack.targets.common.cloud.resources import CloudContext, ResolvedCluster

_NEVER = 4070908800  # In 2099. A schedule needs a time even when it is switched off.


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


class AmazonCluster:
    """Declares a cluster's network, roles and logs. A target adds the machines."""

    def __init__(self, cloud: CloudContext, rights: Rights) -> None:
        self.cloud, self.public = cloud, cloud.spec.apply(lambda spec: not spec.private)
        self.network, self.roles = network.declare(cloud), roles.declare(cloud, rights)
        self.schedules = aws.scheduler.ScheduleGroup(
            cloud.name, name=cloud.prefix, tags=cloud.derive(tags), opts=cloud.options()
        )
        self.logs = aws.cloudwatch.LogGroup(
            cloud.name,
            name=cloud.identity.apply(names.log_group),
            retention_in_days=30,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        if cloud.creates_roles:  # S3 encrypts a new bucket, and blocks public access to it.
            bucket = aws.s3.Bucket(
                cloud.name,
                bucket=cloud.identity.cluster_id.apply(labels.bucket),
                tags=cloud.derive(tags),
                opts=cloud.options(retain_on_delete=True),  # The last sweep saves it first.
            )
            self.roles.resources.append(bucket)

    def _subnets(self, cloud: CloudContext, role: Role) -> Output[list[str]]:
        return cloud.derive(_subnets, role, self.network.subnets)

    def _firewalls(self, role: Role) -> Output[list[str]]:
        return self.cloud.derive(_groups, self.network.groups[role])

    def _schedule(self, name: str, action: str, arguments: dict[str, Any]) -> Resource:
        cloud = self.cloud
        return aws.scheduler.Schedule(
            f"{cloud.name}-{name}",
            name=name,
            group_name=self.schedules.name,
            state=cloud.timer.apply(_schedule_state),
            schedule_expression=cloud.timer.apply(_schedule_time),
            flexible_time_window={"mode": "OFF"},
            target={
                "arn": cloud.derive(_action_arn, action),
                "role_arn": self.roles.deadline,
                "input": Output.json_dumps(arguments),
            },
            opts=cloud.options(*self.roles.resources),
        )

    def _secret(
        self, cloud: CloudContext, role: Role, config: Output[str]
    ) -> tuple[Resource, Resource]:
        """Return the secret, and the version that holds the config."""
        title, pool = f"{cloud.name}-{role}{cloud.group.suffix}", cloud.group.pool
        secret = aws.secretsmanager.Secret(
            title,
            name=cloud.identity.cluster_id.apply(partial(names.secret, role=role, pool=pool)),
            recovery_window_in_days=0,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        named = {"SecretId": secret.name, "ForceDeleteWithoutRecovery": True}  # It is billed.
        self._schedule(f"secret-{role}{cloud.group.suffix}", "secretsmanager:deleteSecret", named)
        return secret, aws.secretsmanager.SecretVersion(
            title, secret_id=secret.id, secret_string=config, opts=cloud.options()
        )


def reachable(cluster: ResolvedCluster, public: str, private: str) -> str:
    return private if cluster.spec.private else public


def _subnets(cluster: ResolvedCluster, role: Role, by_zone: dict[str, str]) -> list[str]:
    return [by_zone[zone] for zone in cluster.hardware(role).zones]


def _action_arn(cluster: ResolvedCluster, action: str) -> str:
    return f"arn:{Reach.of(cluster).partition}:scheduler:::aws-sdk:{action}"


def _schedule_state(cutoff: float | None) -> str:
    return "ENABLED" if cutoff else "DISABLED"


def _schedule_time(cutoff: float | None) -> str:
    return f"at({str(timestamp(cutoff or _NEVER)).removesuffix('Z')})"


def _groups(cluster: ResolvedCluster, own: str) -> list[str]:
    return [own, *cast(AmazonSpec, cluster.spec).security_groups]
