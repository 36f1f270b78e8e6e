"""The dynamic resources of a target that has a keeper."""

import os
import sys
from typing import cast

from pulumi import Output, dynamic

from daskstack.model import targets, versions
from daskstack.model.cluster import Identity, Policy, Runtime
from daskstack.model.codec import dumps, loads
from daskstack.model.labels import generation
from daskstack.model.machines import KeeperConfig, Template
from daskstack.providers.base import (
    DynamicResource,
    Props,
    Provider,
    await_generations,
    identity_in,
    waiting_for,
)
from daskstack.system import paths
from daskstack.targets.common.keeper.backend import Keeping, route_of
from daskstack.targets.common.protocol import backend_of

STORED_IN = "daskstack.components.providers"


def _backend(identity: Identity) -> Keeping:
    return cast(Keeping, backend_of(identity))


class NetworkProvider(Provider, stored_in=STORED_IN):
    """Creates the network that a keeper's machines share."""

    def create(self, props: Props) -> dynamic.CreateResult:
        identity = identity_in(props)
        _backend(identity).prepare(identity)
        return dynamic.CreateResult(identity.cluster_id, props)

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend_of(identity).sweep(identity)  # A leftover would block deleting the network.


class SchedulerProvider(Provider, stored_in=STORED_IN):
    """Starts and ends the scheduler of a target that has a keeper."""

    replaced_by = ("identity", "template")

    def is_outdated(self, olds: Props) -> bool:
        return versions.has_moved_on(loads(olds["runtime"], Runtime))

    def create(self, props: Props) -> dynamic.CreateResult:
        identity, template = identity_in(props), loads(props["template"], Template)
        policy = loads(props["policy"], Policy)
        backend = _backend(identity)
        image, manifest = backend.inspect(template.image, backend.architecture(None, None))
        target = targets.get(identity.target)
        directory = os.environ.get(paths.CALLER_VARIABLE) or str(paths.working_directory())
        runtime = Runtime(
            endpoint=backend.endpoint(template),
            manifest=manifest,
            image=image,
            policy=policy,
            python=sys.executable,
            working_directory=directory,
            shares_disk=target.shares_disk,
            shares_python=target.shares_python,
        )
        self.delete("", props)  # An interrupted create may have left machines behind.
        backend.record_deadline(identity, policy.deadline)
        with waiting_for("the scheduler to start"):
            machine, runtime = backend.launch_scheduler(identity, template, runtime)
        return dynamic.CreateResult(machine, props | {"runtime": dumps(runtime)})

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend = _backend(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, backend.machines(identity))


class WorkerPoolProvider(Provider, stored_in=STORED_IN):
    """Starts the keeper, which starts the workers. The scheduler decides their number."""

    replaced_by = ("identity", "runtime")
    updated_by = ("templates",)

    def needs_repair(self, olds: Props) -> bool:
        identity = identity_in(olds)
        return not _backend(identity).keeper_runs(identity)

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(self._start_keeper(props).identity.cluster_id, props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        config = self._start_keeper(_news)
        wanted = {pool: generation(template) for pool, template in config.templates.items()}
        await_generations(route_of(config), wanted, config.policy)
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend = _backend(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, [m for m in backend.machines(identity) if m.role == "worker"])

    def _start_keeper(self, props: Props) -> KeeperConfig:
        config = KeeperConfig(
            identity=identity_in(props),
            templates=loads(props["templates"], dict[str, Template]),
            policy=loads(props["policy"], Policy),
            runtime=loads(props["runtime"], Runtime),
        )
        _backend(config.identity).start_keeper(config)
        return config


class Network(DynamicResource, module="daskstack", name="Network"):
    provider_class = NetworkProvider


class Scheduler(DynamicResource, module="daskstack", name="Scheduler"):
    provider_class = SchedulerProvider
    made = ("runtime",)
    runtime: Output[str]


class WorkerPool(DynamicResource, module="daskstack", name="WorkerPool"):
    provider_class = WorkerPoolProvider
