"""Empties the machines that are leaving, and releases each when its data is safe."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dask.typing import Key

from daskstack.dask_hooks.scheduler_view import SchedulerView, Worker
from daskstack.model.events import NEAR_WALLTIME, Emit, EventKind
from daskstack.model.machines import State
from daskstack.node.scheduler.autoscaler import Autoscaler, Member
from daskstack.node.scheduler.handover import Handover, Recipients, name_some
from daskstack.node.scheduler.losses import Losses

SETTLE_SECONDS = 0.5  # For a worker to hear that it is leaving.
MOST_CUTS = 3


@dataclass
class _Drain:
    """One machine's progress."""

    began: float
    patience: float  # After this many seconds, an event says what the drain is waiting for.
    had_workers: float  # When the machine last had a worker.
    handovers: dict[str, Handover] = field(default_factory=dict)  # By worker.
    settled: set[str] = field(default_factory=set)  # Workers that will start no more tasks.
    reported: set[str] = field(default_factory=set)  # The kinds of wait that had an event.


class Drainer:
    """Stops new tasks on leaving machines, has their results copied, and then releases them."""

    def __init__(
        self, dask: SchedulerView, pools: Collection[Autoscaler], losses: Losses, emit: Emit
    ) -> None:
        self._dask, self._pools, self._losses, self._emit = dask, pools, losses, emit
        self._drains: dict[str, _Drain] = {}
        self._recipients = Recipients()
        self._cuts = Counter[Key]()

    def step(self, workers: Mapping[str, list[Worker]], now: float) -> None:
        leaving = {m.name: (m, pool.policy) for pool in self._pools for m in pool.must_empty(now)}
        for name in leaving.keys() - self._drains.keys():
            has_time = leaving[name][0].due is None and not leaving[name][0].is_awaited
            if has_time and any(w.shuffles for w in workers.get(name, [])):
                del leaving[name]
        members = [member for pool in self._pools for member in pool.members.values()]
        asleep = (workers.get(member.name, []) for member in members if member.is_suspended)
        self._dask.excuse({worker.address for its in asleep for worker in its})
        staying = {m.name for m in members if m.state != State.RELEASED} - leaving.keys()
        for name in self._drains.keys() - leaving.keys():
            for handover in self._drains.pop(name).handovers.values():
                handover.stop()
            for worker in workers.get(name, []) if name in staying else []:
                self._dask.set_accepting(worker.address, True)
        if leaving:
            self._recipients.update((w for name in staying for w in workers.get(name, [])), now)
        for name, (member, policy) in leaving.items():
            drain = self._drains.setdefault(name, _Drain(now, policy.drain_timeout, now))
            self._advance(drain, workers.get(name, []), now)
            for worker in workers.get(name, []) if member.is_awaited else []:
                self._dask.take_back_tasks(worker.address, running_too=True)
            self._review(member, drain, workers.get(name, []), now)

    def _advance(self, drain: _Drain, workers: list[Worker], now: float) -> None:
        for address in drain.handovers.keys() - {worker.address for worker in workers}:
            drain.handovers.pop(address).stop()
        for worker in workers:
            drain.had_workers, address = now, worker.address
            self._dask.set_accepting(address, False)
            # Only a later heartbeat tells which of its tasks have really started.
            if now - worker.silence > drain.began + SETTLE_SECONDS and address not in drain.settled:
                drain.settled.add(address)
                self._dask.take_back_tasks(address)
            if address not in drain.handovers:
                drain.handovers[address] = Handover(self._dask, address, self._recipients)
            drain.handovers[address].step(worker)

    def _review(self, member: Member, drain: _Drain, workers: list[Worker], now: float) -> None:
        if not workers and member.joined is not None and member.heard <= drain.had_workers:
            return  # It may have been killed. The pool's listing will say so, with the cause.
        busy = any(w.tasks or w.address not in drain.settled for w in workers)
        if not busy and _is_empty(list(drain.handovers.values())):
            self._release(member, workers)
        elif member.due is not None and now >= member.due and not member.is_suspended:
            self._losses.explain(member.name, _explain_loss(drain))
            if member.reason == NEAR_WALLTIME:
                self._count_cuts(workers)
            self._release(member, workers)
        else:
            self._report_wait(member, drain, busy, now)

    def _count_cuts(self, workers: list[Worker]) -> None:
        """Fail a task that no job is long enough for. It would restart until the deadline."""
        for address, key in [
            (w.address, k) for w in workers for k in self._dask.running(w.address)
        ]:
            self._cuts[key] += 1
            if self._cuts[key] >= MOST_CUTS:
                del self._cuts[key]
                said = f"{key} was cut off {MOST_CUTS} times by the end of its worker's batch job."
                advice = "Raise walltime, or split the task."
                self._dask.fail(key, address, TimeoutError(f"{said} {advice}"))

    def _release(self, member: Member, workers: list[Worker]) -> None:
        member.state = State.RELEASED
        for worker in workers:
            self._dask.evict(worker.address, expected=True)

    def _report_wait(self, member: Member, drain: _Drain, busy: bool, now: float) -> None:
        moving = any(handover.is_moving() for handover in drain.handovers.values())
        pinned = any(handover.is_pinned() for handover in drain.handovers.values())
        overdue = now - drain.began > drain.patience
        if pinned and (overdue or not moving) and "pinned" not in drain.reported:
            kind, awaited = "pinned", f"you to release what cannot move: {_unmovable(drain)}"
        elif overdue and (trouble := _trouble(drain)):
            kind, awaited = "trouble", f"another worker to take its data: {trouble}"
        elif overdue and moving:
            kind, awaited = "data", "another worker to take its data"
        elif overdue and busy:
            kind, awaited = "tasks", "its tasks to finish"
        else:
            return
        if kind not in drain.reported:
            drain.reported.add(kind)
            self._emit(EventKind.DRAIN_WAITING, member.name, f"still here, waiting for {awaited}")


def _is_empty(handovers: list[Handover]) -> bool:
    def looks_empty() -> bool:
        return not any(each.is_moving() or each.is_pinned() for each in handovers)

    if not looks_empty():
        return False
    for handover in handovers:  # Results may have arrived since they were listed.
        handover.list_results()
    return looks_empty()


def _unmovable(drain: _Drain) -> str:
    return name_some([key for each in drain.handovers.values() for key in each.unmovable()])


def _trouble(drain: _Drain) -> str | None:
    return next(filter(None, (each.trouble() for each in drain.handovers.values())), None)


def _explain_loss(drain: _Drain) -> str:
    reasons = [f"These cannot move: {keys}"] if (keys := _unmovable(drain)) else []
    if trouble := _trouble(drain):
        reasons.append(f"The time ran out, and {trouble}")
    elif not reasons or any(each.is_moving() for each in drain.handovers.values()):
        reasons.append("The time ran out before another worker had taken them. Raise drain_timeout")
    return ". ".join(reasons)
