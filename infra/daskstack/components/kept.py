"""The machines of the targets that have a keeper."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi import Output, Resource, ResourceOptions

from daskstack.components import resources


@dataclass(frozen=True)
class Blueprint:
    """What the core hands a target. The outputs are JSON forms of the contracts."""

    name: str
    parent: Resource
    identity: Output[str]
    policy: Output[str]
    scheduler: Output[str]
    worker: Output[str]


def declare_local(plan: Blueprint, after: Sequence[Resource] = ()) -> Output[str]:
    """Declare the scheduler and the pool, and return the cluster's Runtime."""
    shared = {"identity": plan.identity, "policy": plan.policy}
    options = ResourceOptions(parent=plan.parent, depends_on=list(after))
    scheduler = resources.Scheduler(plan.name, options, template=plan.scheduler, **shared)
    resources.WorkerPool(
        plan.name, options, template=plan.worker, runtime=scheduler.runtime, **shared
    )
    return scheduler.runtime


def declare_docker(plan: Blueprint) -> Output[str]:
    options = ResourceOptions(parent=plan.parent)
    return declare_local(plan, [resources.Network(plan.name, options, identity=plan.identity)])
