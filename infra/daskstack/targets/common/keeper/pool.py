"""The pools of a target that has a keeper."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from daskstack.errors import DaskStackError
from daskstack.model import labels
from daskstack.model.cluster import DEFAULT_POOL, Identity, Policy
from daskstack.model.events import EventKind
from daskstack.model.machines import SCHEDULER, Group, KeeperConfig, Machine, State, pool_of
from daskstack.model.messages import Listing
from daskstack.system.names import new_worker_name
from daskstack.targets.common.errors import QuotaError
from daskstack.targets.common.keeper.backend import KeeperBackend

LAUNCHES_AT_ONCE = 8  # Only a few per round, so that new orders do not have to wait.


class Machines:
    """Lists a cluster's machines once a round, for all of its pools."""

    def __init__(self, backend: KeeperBackend, config: KeeperConfig) -> None:
        self.backend, self.config = backend, config
        self.policy: Callable[[], Policy] = lambda: config.policy  # What new machines start with.
        self.scheduler_death: str | None = None  # Set if the last listing lacked a live scheduler.
        self._workers: list[Machine] | None = None

    def of(self, pool: str) -> list[Machine]:
        if pool == DEFAULT_POOL or self._workers is None:  # Each round begins with the default.
            self._workers = None  # If the listing fails, no other pool may use an old one.
            machines = {m.name: m for m in self.backend.machines(self.config.identity)}
            scheduler = machines.pop(SCHEDULER, None)
            if not scheduler or scheduler.state != State.RUNNING:
                cause = f": {scheduler.cause}" if scheduler else ""
                self.scheduler_death = f"the scheduler died{cause}"
            self._workers = list(machines.values())
        return [machine for machine in self._workers if pool_of(machine.name) == pool]


class KeeperPool:
    """Starts and ends one pool's machines one by one, through the target's backend."""

    def __init__(self, machines: Machines, group: Group) -> None:
        self._machines, self._group = machines, group
        self._backend, self._identity = machines.backend, machines.config.identity
        self._template = machines.config.templates.get(group.pool)  # A removed pool has none.
        self._workers: list[Machine] = []
        self._refused: list[Machine] = []
        self._released: dict[str, float] = {}

    def listing(self) -> Listing:
        found = self._machines.of(self._group.pool)
        self._workers = [with_logged_cause(self._backend, self._identity, m) for m in found]
        return Listing(labels.generation(self._template), self._workers + self._refused)

    def resize(self, size: int, release: list[Machine]) -> None:
        done = [machine for machine in release if machine not in self._refused]
        self._refused = []  # The scheduler has heard of them now.
        if overdue := self._overdue(done):
            self._backend.terminate(self._identity, overdue)
        if not self._template:
            return
        policy, runtime = self._machines.policy(), self._machines.config.runtime
        for _ in range(min(size - len(self._workers) + len(done), LAUNCHES_AT_ONCE)):
            name = new_worker_name(self._group)
            try:
                self._backend.launch(self._identity, name, self._template, policy, runtime)
            except (DaskStackError, OSError) as error:
                refused = labels.machine_from({labels.MACHINE: name}, "", State.EXITED, str(error))
                self._refused.append(replace(refused, over_quota=isinstance(error, QuotaError)))
                return

    def _overdue(self, released: list[Machine]) -> list[Machine]:
        """Return those that have exited, or have had their time to do so by themselves."""
        now, patience = time.monotonic(), self._backend.parting_seconds
        self._released = due = {
            m.name: self._released.get(m.name, now + patience) for m in released
        }
        return [m for m in released if m.state != State.RUNNING or now >= due[m.name]]


def with_logged_cause(backend: KeeperBackend, identity: Identity, machine: Machine) -> Machine:
    if machine.state == State.EXITED:
        for event in backend.events(identity, machine.name):
            if event.kind == EventKind.EXIT:
                machine = replace(machine, cause=event.message)
    return machine
