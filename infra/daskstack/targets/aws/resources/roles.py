"""Declares the roles of nodes and the deadline, limited to this cluster's own resources."""

import json
from dataclasses import dataclass
from typing import Any, cast

import pulumi_aws as aws
from pulumi import Output, Resource

from daskstack.images.repository import split
from daskstack.model import labels
from daskstack.model.machines import ROLES, Role
from daskstack.targets.aws import names
from daskstack.targets.aws.resources.network import tags
from daskstack.targets.aws.settings import AwsSpec
from daskstack.targets.cloud.resources import CloudContext, ResolvedCluster

Statement = dict[str, Any]


@dataclass(frozen=True)
class Roles:
    profiles: dict[Role, Output[str]]
    deadline: Output[str]
    resources: list[Resource]


def declare(cloud: CloudContext) -> Roles:
    if not cloud.creates_roles:
        profiles = {role: cloud.derive(_users_profile, role) for role in ROLES}
        return Roles(profiles, cloud.derive(_users_deadline_role), [])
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

    def declare_profile(role: Role) -> Output[str]:
        rights = cloud.derive(_node_rights, cloud.buckets(), role)
        declared = declare_role(role, Output.from_input(_trust("ec2.amazonaws.com")), rights)
        profile = aws.iam.InstanceProfile(
            f"{cloud.name}-{role}",
            name=declared.name,
            path=names.IAM_PATH,
            role=declared.name,
            tags=cloud.derive(tags),
            opts=cloud.options(),
        )
        needed.append(profile)

        def attach(policies: tuple[str, ...]) -> None:
            for arn in policies:
                aws.iam.RolePolicyAttachment(
                    f"{cloud.name}-{role}-{arn.partition(':iam::')[2].replace(':', '-')}",
                    role=declared.name,
                    policy_arn=arn,
                    opts=cloud.options(),
                )

        cloud.grants().node_policies.apply(attach)
        return profile.name

    profiles = {role: declare_profile(role) for role in ROLES}
    deadline = declare_role(
        "deadline", cloud.derive(_deadline_trust), cloud.derive(_deadline_rights)
    )
    return Roles(profiles, deadline.arn, needed)


def _boundary(cluster: ResolvedCluster) -> Any:
    return cast(AwsSpec, cluster.spec).permissions_boundary


def _users_profile(cluster: ResolvedCluster, role: Role) -> str:
    """Return the instance profile of the user's role. The console gives both the same name."""
    return (cluster.spec.identity or {})[role].rpartition("/")[2]


def _users_deadline_role(cluster: ResolvedCluster) -> str:
    given = (cluster.spec.identity or {})["deadline"]
    return given if given.startswith("arn:") else _arn(cluster, "iam", f"role/{given}", region="")


def _node_rights(cluster: ResolvedCluster, buckets: dict[str, bool], role: Role) -> list[Statement]:
    identity, partition = cluster.identity, partition_of(cluster)
    end = "??????" if cluster.is_first_edition else "*"  # Each pool has a secret of its own.
    secret = _arn(
        cluster, "secretsmanager", f"secret:{names.secret(identity.cluster_id, role)}-{end}"
    )
    rights = [
        _allow("secretsmanager:GetSecretValue", on=secret),
        _allow(
            "logs:CreateLogStream",
            "logs:PutLogEvents",
            on=_arn(cluster, "logs", f"log-group:{names.log_group(identity)}:*"),
        ),
        # A worker takes itself out, so that the group cannot go on replacing it with no scheduler.
        _allow("autoscaling:TerminateInstanceInAutoScalingGroup", on=_group(cluster)),
    ]
    if role == "scheduler":
        rights += [
            _allow("autoscaling:SetDesiredCapacity", on=_group(cluster)),
            _allow(  # AWS cannot narrow these.
                "autoscaling:DescribeAutoScalingGroups",
                "autoscaling:DescribeScalingActivities",
                "ec2:DescribeInstances",
                on="*",
            ),
        ]
    if role == "scheduler" and not cluster.is_first_edition:
        # A launch into one zone is made with the caller's rights, but only by Auto Scaling.
        indirect = {"Condition": {"Bool": {"aws:ViaAWSService": "true"}}}
        rights += [
            _allow("autoscaling:LaunchInstances", on=_group(cluster)),
            _allow("ec2:CreateFleet", "ec2:DescribeLaunchTemplateVersions", on="*") | indirect,
        ]
    if registry := names.registry_of(image := cluster.spec.image or ""):
        (account, region), path = registry, split(image)[0].partition("/")[2]
        repository = f"arn:{partition}:ecr:{region}:{account}:repository/{path}"
        rights += [
            _allow("ecr:GetAuthorizationToken", on="*"),
            _allow("ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer", on=repository),
        ]
    if not cluster.is_first_edition:
        # A role needs its own account's leave even to read a public bucket.
        strangers = {
            "s3:ResourceAccount": cluster.survey.account.partition(":")[2],
            "aws:ResourceOrgID": "${aws:PrincipalOrgID, 'none'}",
        }
        reads = _allow("s3:GetObject", "s3:ListBucket", on=f"arn:{partition}:s3:::*")
        rights.append(reads | {"Condition": {"StringNotEquals": strangers}})
    for bucket, writable in buckets.items():
        writes = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"] if writable else []
        rights += [
            _allow("s3:ListBucket", "s3:GetBucketLocation", on=f"arn:{partition}:s3:::{bucket}"),
            _allow("s3:GetObject", *writes, on=f"arn:{partition}:s3:::{bucket}/*"),
        ]
    return rights


def _deadline_trust(cluster: ResolvedCluster) -> Statement:
    schedules = _arn(cluster, "scheduler", f"schedule-group/{cluster.prefix}")
    return _trust("scheduler.amazonaws.com") | {
        "Condition": {"StringEquals": {"aws:SourceArn": schedules}}
    }


def _deadline_rights(cluster: ResolvedCluster) -> list[Statement]:
    ours = {"StringEquals": {f"aws:ResourceTag/{labels.CLUSTER_ID}": cluster.identity.cluster_id}}
    return [
        _allow("autoscaling:DeleteAutoScalingGroup", on=_group(cluster)),
        _allow("ec2:TerminateInstances", on=_arn(cluster, "ec2", "instance/*"))
        | {"Condition": ours},
    ]


def _group(cluster: ResolvedCluster) -> str:
    name = cluster.prefix if cluster.is_first_edition else f"{cluster.prefix}*"
    return _arn(cluster, "autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{name}")


def _arn(cluster: ResolvedCluster, service: str, resource: str, region: str | None = None) -> str:
    partition, account = cluster.survey.account.split(":")
    region = cluster.identity.region if region is None else region
    return f"arn:{partition}:{service}:{region}:{account}:{resource}"


def partition_of(cluster: ResolvedCluster) -> str:
    return cluster.survey.account.partition(":")[0]


def _allow(*actions: str, on: str) -> Statement:
    return {"Effect": "Allow", "Action": list(actions), "Resource": on}


def _trust(service: str) -> Statement:
    return {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": service}}


def _document(statements: list[Statement]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})
