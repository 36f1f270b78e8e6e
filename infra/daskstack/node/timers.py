"""The scheduler's clocks: demand, idleness, and the warning before the deadline."""

import math
import time

import dask
from dask.utils import parse_timedelta
from distributed import Scheduler

from daskstack.contracts import Policy, timestamp
from daskstack.events import describe_duration
from daskstack.node import internals

LONGEST_NOTICE_SECONDS = 3600


class Demand:
    """How many machines the work calls for. It rises at once, and falls after a wait."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        interval = parse_timedelta(dask.config.get("distributed.adaptive.interval"))
        self._wait = interval * dask.config.get("distributed.adaptive.wait-count")
        self._machines = 0
        self._needed = 0.0

    def machines(self, policy: Policy, processes: int, now: float) -> int:
        if policy.minimum == policy.maximum:
            self._machines, self._needed = policy.minimum, now
            return policy.minimum
        target = math.ceil(self.scheduler.adaptive_target() / processes)
        if any(worker.has_what for worker in self.scheduler.workers.values()):
            target = max(target, 1)
        if target >= self._machines or now - self._needed > self._wait:
            self._machines, self._needed = min(target, policy.maximum), now
        return max(policy.minimum, min(self._machines, policy.maximum))


class Idleness:
    """Unlike Dask's: a client's data keeps a cluster, and tasks that nobody can run do not."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._transitions = 0
        self._since = 0.0

    def restart(self, now: float) -> None:
        self._transitions, self._since = self.scheduler.transition_counter, now

    def seconds(self, awaiting_workers: bool, now: float) -> float:
        scheduler = self.scheduler
        if (
            awaiting_workers
            or scheduler.transition_counter != self._transitions
            or internals.is_computing(scheduler)
            or any(scheduler.clients[c].wants_what for c in internals.connected_clients(scheduler))
        ):
            self.restart(now)
        return now - self._since


def deadline_warning(cluster: str, policy: Policy) -> str:
    """What to tell clients in the last quarter of the cluster's life, or its last hour."""
    if not policy.deadline:
        return ""
    life, left = policy.deadline - policy.created, policy.deadline - time.time()
    if left > min(life / 4, LONGEST_NOTICE_SECONDS):
        return ""
    return (
        f"the cluster ends in {describe_duration(max(left, 0))}, at {timestamp(policy.deadline)}. "
        f"To extend it: daskstack up {cluster} -c cluster_timeout={describe_duration(2 * life)}"
    )
