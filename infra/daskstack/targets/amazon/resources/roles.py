"""Declares the roles of nodes and the deadline, limited to this cluster's own resources."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import pulumi_aws as aws
from pulumi import Output, Resource

from daskstack.images.repository import split
from daskstack.model.machines import ROLES, Role
from daskstack.targets.amazon import names
from daskstack.targets.amazon.resources.network import tags
from daskstack.targets.amazon.settings import AmazonSpec
from daskstack.targets.cloud.resources import CloudContext, ResolvedCluster

Statement = dict[str, Any]


@dataclass(frozen=True)
class Rights:
    """Says what a target's roles need, besides their secrets, logs, image and buckets."""

    service: str  # It assumes the nodes' roles.
    has_profiles: bool
    of_node: Callable[[ResolvedCluster, Role], list[Statement]]
    of_deadline: Callable[[ResolvedCluster], list[Statement]]


@dataclass(frozen=True)
class Roles:
    of_nodes: dict[Role, Output[str]]  # A profile's name, or with no profiles a role's ARN.
    deadline: Output[str]
    resources: list[Resource]


def declare(cloud: CloudContext, own: Rights) -> Roles:
    if not cloud.creates_roles:
        find = _users_profile if own.has_profiles else _users_role
        of_nodes = {role: cloud.derive(find, role) for role in ROLES}
        return Roles(of_nodes, cloud.derive(_users_role, "deadline"), [])
    needed: list[Resource] = []

    def declare_role(
        title: str, trust: Output[Statement], rights: Output[list[Statement]]
    ) -> aws.iam.Role:
        role = aws.iam.Role(
            f"{cloud.name}-{title}",
            name=cloud.named(title),
            path=names.IAM_PATH,
            assume_role_policy=trust.apply(lambda statement: _document([statement])),
            permissions_boundary=cloud.derive(_boundary),
            force_detach_policies=True,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        policy = aws.iam.RolePolicy(
            f"{cloud.name}-{title}",
            name="daskstack",
            role=role.name,
            policy=rights.apply(_document),
            opts=cloud.options(),
        )
        needed.append(policy)
        return role

    def declare_for_node(role: Role) -> Output[str]:
        rights = cloud.derive(partial(_node_rights, own), cloud.buckets(), role)
        declared = declare_role(role, Output.from_input(_trust(own.service)), rights)

        def attach(policies: tuple[str, ...]) -> None:
            for policy in policies:
                aws.iam.RolePolicyAttachment(
                    f"{cloud.name}-{role}-{policy.partition(':iam::')[2].replace(':', '-')}",
                    role=declared.name,
                    policy_arn=policy,
                    opts=cloud.options(),
                )

        cloud.grants().node_policies.apply(attach)
        if not own.has_profiles:
            return declared.arn
        profile = aws.iam.InstanceProfile(
            f"{cloud.name}-{role}",
            name=declared.name,
            path=names.IAM_PATH,
            role=declared.name,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        needed.append(profile)
        return profile.name

    of_nodes = {role: declare_for_node(role) for role in ROLES}
    deadline = declare_role(
        "deadline", cloud.derive(_deadline_trust), cloud.derive(own.of_deadline)
    )
    return Roles(of_nodes, deadline.arn, needed)


def _boundary(cluster: ResolvedCluster) -> Any:
    return cast(AmazonSpec, cluster.spec).permissions_boundary


def _users_profile(cluster: ResolvedCluster, role: Role) -> str:
    """Return the instance profile of the user's role. The console gives both the same name."""
    return (cluster.spec.identity or {})[role].rpartition("/")[2]


def _users_role(cluster: ResolvedCluster, title: str) -> str:
    given = (cluster.spec.identity or {})[title]
    return given if given.startswith("arn:") else arn(cluster, "iam", f"role/{given}", region="")


def _node_rights(
    own: Rights, cluster: ResolvedCluster, buckets: dict[str, bool], role: Role
) -> list[Statement]:
    identity, partition = cluster.identity, partition_of(cluster)
    end = "??????" if cluster.is_first_edition else "*"  # Each pool has a secret of its own.
    secret = arn(
        cluster, "secretsmanager", f"secret:{names.secret(identity.cluster_id, role)}-{end}"
    )
    rights = [
        allow("secretsmanager:GetSecretValue", on=secret),
        allow(
            "logs:CreateLogStream",
            "logs:PutLogEvents",
            on=arn(cluster, "logs", f"log-group:{names.log_group(identity)}:*"),
        ),
        *own.of_node(cluster, role),
    ]
    if registry := names.registry_of(image := cluster.spec.image or ""):
        (account, region), path = registry, split(image)[0].partition("/")[2]
        repository = f"arn:{partition}:ecr:{region}:{account}:repository/{path}"
        rights += [
            allow("ecr:GetAuthorizationToken", on="*"),
            allow("ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer", on=repository),
        ]
    if not cluster.is_first_edition:
        # A role needs its own account's leave even to read a public bucket.
        strangers = {
            "s3:ResourceAccount": cluster.survey.account.partition(":")[2],
            "aws:ResourceOrgID": "${aws:PrincipalOrgID, 'none'}",
        }
        reads = allow("s3:GetObject", "s3:ListBucket", on=f"arn:{partition}:s3:::*")
        rights.append(reads | {"Condition": {"StringNotEquals": strangers}})
    for bucket, writable in buckets.items():
        writes = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"] if writable else []
        rights += [
            allow("s3:ListBucket", "s3:GetBucketLocation", on=f"arn:{partition}:s3:::{bucket}"),
            allow("s3:GetObject", *writes, on=f"arn:{partition}:s3:::{bucket}/*"),
        ]
    return rights


def _deadline_trust(cluster: ResolvedCluster) -> Statement:
    schedules = arn(cluster, "scheduler", f"schedule-group/{cluster.prefix}")
    return _trust("scheduler.amazonaws.com") | {
        "Condition": {"StringEquals": {"aws:SourceArn": schedules}}
    }


def arn(cluster: ResolvedCluster, service: str, resource: str, region: str | None = None) -> str:
    partition, account = cluster.survey.account.split(":")
    region = cluster.identity.region if region is None else region
    return f"arn:{partition}:{service}:{region}:{account}:{resource}"


def partition_of(cluster: ResolvedCluster) -> str:
    return cluster.survey.account.partition(":")[0]


def allow(*actions: str, on: str) -> Statement:
    return {"Effect": "Allow", "Action": list(actions), "Resource": on}


def _trust(service: str) -> Statement:
    return {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": service}}


def _document(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})
