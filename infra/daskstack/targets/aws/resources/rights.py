"""What the roles of a cluster on EC2 may do to its groups and instances."""

from daskstack.model import labels
from daskstack.model.machines import Role
from daskstack.targets.amazon.resources.roles import Rights, Statement, allow, arn
from daskstack.targets.cloud.resources import ResolvedCluster


def _node_rights(cluster: ResolvedCluster, role: Role) -> list[Statement]:
    rights = [
        # A worker takes itself out, so that the group cannot go on replacing it with no scheduler.
        allow("autoscaling:TerminateInstanceInAutoScalingGroup", on=_group(cluster)),
    ]
    if role == "scheduler":
        rights += [
            allow("autoscaling:SetDesiredCapacity", on=_group(cluster)),
            allow(  # AWS cannot narrow these.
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
            allow("autoscaling:LaunchInstances", on=_group(cluster)),
            allow("ec2:CreateFleet", "ec2:DescribeLaunchTemplateVersions", on="*") | indirect,
        ]
    return rights


def _deadline_rights(cluster: ResolvedCluster) -> list[Statement]:
    ours = {"StringEquals": {f"aws:ResourceTag/{labels.CLUSTER_ID}": cluster.identity.cluster_id}}
    return [
        allow("autoscaling:DeleteAutoScalingGroup", on=_group(cluster)),
        allow("ec2:TerminateInstances", on=arn(cluster, "ec2", "instance/*")) | {"Condition": ours},
    ]


def _group(cluster: ResolvedCluster) -> str:
    name = cluster.prefix if cluster.is_first_edition else f"{cluster.prefix}*"
    return arn(cluster, "autoscaling", f"autoScalingGroup:*:autoScalingGroupName/{name}")


RIGHTS = Rights(
    service="ec2.amazonaws.com",
    has_profiles=True,
    of_node=_node_rights,
    of_deadline=_deadline_rights,
)
