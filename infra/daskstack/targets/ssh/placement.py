"""Decides which host runs which worker. It does no I/O."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from msgspec.structs import replace

from daskstack.model import labels
from daskstack.model.codec import Message
from daskstack.model.machines import Group, Machine, State, Template, pool_of
from daskstack.model.messages import Listing
from daskstack.system.names import new_worker_name

SILENT_SECONDS = 10


class Note(Message, frozen=True):
    """Says what a host runs, and the generation that it would start for each pool."""

    machines: list[Machine]
    generations: dict[str, str]


class HostOrders(Message, frozen=True):
    start: list[str]
    stop: list[str]


class Fleet:
    """Holds what the scheduler's keeper knows of all hosts. None of them is ever waited for."""

    def __init__(
        self,
        templates: Mapping[str, Template],
        first: Mapping[str, str],
        leaving: Callable[[], Collection[str]],
    ) -> None:
        self.templates, self.leaving = templates, leaving
        self.starting = dict(first)  # Each machine that its host has not listed yet, and that host.
        self.stopping: set[str] = set()
        self._notes: dict[str, tuple[Note, float]] = {}

    def hear(self, notes: Mapping[str, tuple[Note, float]]) -> None:
        self._notes = dict(notes)
        listed = {machine.name for note, _ in notes.values() for machine in note.machines}
        self.starting = {name: host for name, host in self.starting.items() if name not in listed}

    def orders(self, host: str) -> HostOrders:
        running = self._notes[host][0].machines if host in self._notes else []
        return HostOrders(
            start=[name for name, its in self.starting.items() if its == host],
            stop=[machine.name for machine in running if machine.name in self.stopping],
        )

    def machines(self) -> list[tuple[str, Machine]]:
        found = [(host, m) for host, (note, _) in self._notes.items() for m in note.machines]
        found += [(host, _unlisted(name, host)) for name, host in self.starting.items()]
        return [
            (host, replace(machine, cause=machine.cause or self.trouble(host)))
            for host, machine in found
            if machine.name not in self.stopping
        ]

    def trouble(self, host: str) -> str:
        is_heard = host in self._notes and self._notes[host][1] < SILENT_SECONDS
        return "" if is_heard else f"its host, {host}, does not answer"

    def is_ready(self, host: str, pool: str) -> bool:
        generation = labels.generation(self.templates[pool])
        return not self.trouble(host) and self._notes[host][0].generations.get(pool) == generation


class HostPool:
    """A machine that no host has room for is listed as queued, with the hosts that are missing."""

    def __init__(self, fleet: Fleet, group: Group) -> None:
        self._fleet, self._pool = fleet, group.pool
        self._template = fleet.templates.get(group.pool)  # A removed pool has none.
        self._slots = Counter(self._template.hardware["hosts"] if self._template else ())
        self._queued: list[str] = []

    def listing(self) -> Listing:
        absent = [host for host in self._slots if not self._fleet.is_ready(host, self._pool)]
        cause = f"no host is free, and {', '.join(absent) or 'one'} does not answer"
        queued = [Machine("", name, "worker", State.QUEUED, cause=cause) for name in self._queued]
        return Listing(labels.generation(self._template), [m for _, m in self._ours()] + queued)

    def resize(self, size: int, release: list[Machine]) -> None:
        for machine in release:
            self._fleet.starting.pop(machine.name, None)
            self._fleet.stopping.add(machine.name)
        missing = max(size - len(self._ours()), 0) if self._template else 0
        waiting = [name for name in self._queued if name not in self._fleet.stopping]
        new = [new_worker_name(Group(self._pool)) for _ in range(missing - len(waiting))]
        self._queued = waiting[:missing] + new
        if not self._queued:
            return
        # A replacement starts beside the machine that is leaving, so that data has a place to go.
        free, leaving = self._slots.copy(), self._fleet.leaving()
        free.subtract(host for host, machine in self._ours() if machine.name not in leaving)
        for host in list(free):
            free[host] *= self._fleet.is_ready(host, self._pool)
        while self._queued and (hosts := (+free).most_common(1)):
            self._fleet.starting[self._queued.pop(0)] = hosts[0][0]
            free[hosts[0][0]] -= 1

    def _ours(self) -> list[tuple[str, Machine]]:
        return [each for each in self._fleet.machines() if pool_of(each[1].name) == self._pool]


def _unlisted(name: str, host: str) -> Machine:
    return Machine(host, name, "worker", State.RUNNING)
