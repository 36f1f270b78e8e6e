"""What the roles of a cluster on Fargate may do to its services and tasks."""

from daskstack.model.machines import Role
from daskstack.targets.amazon.resources.roles import Rights, Statement, allow, arn
from daskstack.targets.cloud.resources import ResolvedCluster


def _node_rights(cluster: ResolvedCluster, role: Role) -> list[Statement]:
    inside = {"ArnEquals": {"ecs:cluster": arn(cluster, "ecs", f"cluster/{cluster.prefix}")}}
    own = "ecs:DescribeTasks" if role == "scheduler" else "ecs:UpdateTaskProtection"
    # A worker takes itself out, so that the service cannot go on replacing it with no scheduler.
    return [
        allow("ecs:ListTasks", on="*") | {"Condition": inside},
        allow("ecs:StopTask", own, on=_every(cluster, "task")),
        allow("ecs:DescribeServices", "ecs:UpdateService", on=_every(cluster, "service")),
    ]


def _deadline_rights(cluster: ResolvedCluster) -> list[Statement]:
    return [
        allow("ecs:DeleteService", on=_every(cluster, "service")),
        allow("ecs:StopTask", on=_every(cluster, "task")),
    ]


def _every(cluster: ResolvedCluster, kind: str) -> str:
    return arn(cluster, "ecs", f"{kind}/{cluster.prefix}/*")


RIGHTS = Rights(
    service="ecs-tasks.amazonaws.com",
    has_profiles=False,
    of_node=_node_rights,
    of_deadline=_deadline_rights,
)
