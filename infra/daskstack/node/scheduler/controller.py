"""The loop that looks after a cluster. It reaches Dask only through a SchedulerView."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from daskstack.dask_hooks.internals import STALL_SECONDS
from daskstack.dask_hooks.scheduler_view import SchedulerView, Worker
from daskstack.errors import Shutdown
from daskstack.model import costs, events, targets
from daskstack.model.cluster import DEFAULT_POOL, Identity, Policy
from daskstack.model.costs import Spending
from daskstack.model.events import EventKind
from daskstack.model.machines import SCHEDULER, State
from daskstack.model.messages import (
    Event,
    Heartbeat,
    HeartbeatReply,
    Listing,
    Orders,
    PoolReport,
    Report,
)
from daskstack.model.work import Job, JobState
from daskstack.node.scheduler.autoscaler import Autoscaler
from daskstack.node.scheduler.demand import Demand
from daskstack.node.scheduler.drain import Drainer
from daskstack.node.scheduler.handover import name_some
from daskstack.node.scheduler.limits import Limits
from daskstack.node.scheduler.losses import Losses
from daskstack.node.scheduler.meter import Meter
from daskstack.node.scheduler.ownership import Ownership
from daskstack.node.scheduler.pools import Pools
from daskstack.node.scheduler.readiness import Readiness
from daskstack.system import clock, diagnostics
from daskstack.targets.common.pool import describe_stuck_pool

EVENTS_KEPT = 1000
# Clients are not warned of these.
ROUTINE_EVENTS = (EventKind.SCALE_DOWN, EventKind.REFUSED, EventKind.CLIENT_RESTART, EventKind.JOB)


class Controller:
    """Answers machines, the pool and clients, and scales, drains and checks on every tick."""

    def __init__(
        self,
        dask: SchedulerView,
        identity: Identity,
        policy: Policy,
        versions: dict[str, str],
        meter: Meter,
        wall_clock: Callable[[], float] = clock.now,
    ) -> None:
        self.identity, self.versions = identity, versions
        self.events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self.earlier_events: tuple[Event, ...] = ()  # Of the schedulers that this one replaces.
        target = targets.get(identity.target)
        self.pools = Pools(identity.name, policy, self.emit, target)
        self.readiness = Readiness(dask.check_workers, self.emit)
        self.ownership = Ownership()
        # Stands still while the scheduler does, so that its own stall is not blamed on workers.
        self.now = 0.0
        self._dask, self._wall_clock = dask, wall_clock
        self._losses = Losses(self.emit)
        self._drainer = Drainer(dask, self.pools.values(), self._losses, self.emit)
        self._demand = Demand(dask, self.emit)
        self._meter, self._limits = meter, Limits(identity.name, target.limits_kept_by == "target")
        self._idle, self._computing = 0.0, False
        self._taskless = 0.0  # Unlike idle time, this goes on while clients hold data.
        self._clients: set[str] = set()
        self._warned = defaultdict[EventKind, set[str]](set)
        self._jobs: dict[str, Job] = {}
        self._pool_answered = True
        self._staying = 0  # The machines are counted once a tick, since every heartbeat asks.
        self._broken: set[tuple[str, type[Exception]]] = set()
        dask.on_loss(self._losses.count)
        self._count_money()

    @property
    def policy(self) -> Policy:
        return replace(self.pools.policy, funded_until=self._limits.funded_until)

    def emit(self, kind: str, machine: str, message: str, job: Job | None = None) -> None:
        if kind in events.DEATHS and (tasks := self._dask.interrupted_tasks(machine)):
            message += f". It was running {name_some(tasks)}"
        event = events.record(kind, machine, message, job)
        self.events.append(event)
        self._dask.publish("daskstack", msgspec.to_builtins(event))
        if kind not in ROUTINE_EVENTS:
            self._dask.publish("warn", f"daskstack: {self.identity.name}/{machine}: {message}")

    # What others ask.

    def is_released(self, name: str) -> bool:
        found = self.pools.meet(name, self.now)
        return found is None or found[1].state == State.RELEASED

    def heartbeat(self, beat: Heartbeat) -> HeartbeatReply:
        for event in beat.events:
            self.emit(event.kind, event.machine, event.message)
        if found := self.pools.meet(beat.machine, self.now):
            pool, member = found
            member.heard = self.now
            if beat.leaving:
                pool.drain(member, beat.leaving, due=self.now + beat.grace)
        return HeartbeatReply(self.is_released(beat.machine), self.policy, self._staying)

    def hear(self, event: Event) -> None:
        """Take an event from a machine's agent, which outlives its Dask processes."""
        if event.kind != EventKind.EXIT:
            self.emit(event.kind, event.machine, event.message)
        elif found := self.pools.meet(event.machine, self.now):
            pool, member = found
            pool.fail(member, event.message, self.now)

    def orders(self, listing: Listing) -> Orders:
        if not (pool := self.pools.get(listing.pool)):  # It was removed while it was being listed.
            names = [machine.name for machine in listing.machines]
            return Orders(0, names, self.policy, self.pools.retired())
        if listing.generation != pool.generation:
            self.readiness.reset()
            self._demand.forget(listing.pool)
            self._taskless = 0
        pool.observe(listing, self.now)
        orders = pool.orders(self.now)
        self._meter.observe(listing, orders, pool.own, self._wall_clock())
        return replace(orders, policy=self.policy, retired=self.pools.retired())

    def change_policy(self, changes: dict[str, Any]) -> Report:
        policy = self.pools.changed(changes)
        dearer = costs.most_hourly(policy) > costs.most_hourly(self.policy)
        if (changes.get("max_cost") or dearer) and not policy.cutoff:  # A cutoff was checked.
            self._require_money(policy)
        self.pools.apply(policy, self.now)
        self._idle = self._taskless = 0
        for name, own in changes.get("by_pool", {}).items():
            if own and "minimum" in own:
                self.readiness.reset()
                self.pools[name].forgive()
        if changes.keys() & {"deadline", "max_cost", "cutoff"}:
            self._warned.clear()
        self._count_money()
        return self.report()

    def _require_money(self, policy: Policy) -> None:
        if policy.max_cost and (now := self._meter.read(policy, self._wall_clock())):
            worst = replace(now, hourly=costs.most_hourly(policy, now))
            costs.require_enough(policy.max_cost, worst, costs.LEAST_SECONDS)

    def note_job(self, job: Job) -> None:
        before, self._jobs[job.id] = self._jobs.get(job.id), job
        if not before or before.state != job.state:
            self.emit(EventKind.JOB, SCHEDULER, events.describe_job(job), job)

    def is_leaving(self, machine: str) -> bool:
        found = self.pools.meet(machine, self.now)
        return found is None or found[1].state != State.RUNNING

    def ending(self) -> tuple[float, str] | None:
        """Return when the deadline or the cap will end the cluster, at its present spending."""
        policy = self.pools.policy
        limits = [events.time_limit(policy)]
        if end := self._limits.end_by_cap(policy):
            limits.append((end, events.CAP_REACHED))
        return min(filter(None, limits), default=None)

    def hold(self) -> None:
        """Note that a `run` is under way. Its command may work locally for hours."""
        self.ownership.hold()
        self._idle = self._taskless = 0

    def adopt(self) -> bool:
        """Keep a cluster that has no owner, unless it runs a job. Returns whether it is kept."""
        if not self.runs_job():
            self.ownership.adopt()
        return not self.ownership.reason

    def runs_job(self) -> bool:
        return any(job.state == JobState.RUNNING for job in self._jobs.values())

    def report(self) -> Report:
        pools, readiness = self.pools.values(), self.readiness
        members = [member for pool in pools for member in pool.members.values()]
        return Report(
            versions=self.versions,
            started=readiness.started,
            ready=readiness.ready,
            problem=next((p.crash_loop for p in pools if p.crash_loop), readiness.problem or ""),
            pool_answers=self._pools_answer(),
            policy=self.policy,
            machines={member.name: member.state for member in members},
            events=[*self.earlier_events, *self.events],
            queued=[m.queued for m in members if m.queued and m.state == State.STARTING],
            jobs=tuple(self._jobs.values()),
            usage=self._dask.usage(),
            pools={
                name: PoolReport(pool.generation, pool.outdated(), self._demand.machine_size(name))
                for name, pool in self.pools.items()
            },
            spending=self.spending(),
            is_about_to_end=self._is_about_to_end(),
        )

    def _is_about_to_end(self) -> bool:
        return bool(self.ownership.reason) and not self.ownership.keepalive and not self.is_needed()

    def spending(self) -> Spending | None:
        return self._meter.read(self.pools.policy, self._wall_clock())

    # The loop.

    def tick(self, elapsed: float) -> None:
        """Do each duty once, even if another fails. Raises Shutdown if nobody needs us."""
        elapsed = min(elapsed, STALL_SECONDS)
        self.now += elapsed
        with self.guarded("listing workers"):
            workers = self._roll_call()
            self._computing = any(w.tasks for its in workers.values() for w in its)
            with self.guarded("scaling"):
                self._scale(workers)
            self._staying = len(self.pools.staying())
            with self.guarded(State.DRAINING):
                self._drainer.step(workers, self.now)
        with self.guarded("counting lost data"):
            self._losses.report(self.now)
        with self.guarded("checking readiness"):
            self._check_readiness()
        with self.guarded("counting the spending"):
            self._count_money()
        with self.guarded("warning clients"):
            self._warn()
        with self.guarded("the idle timeout"):
            self._count_idle_time(elapsed)
        self._limits.enforce(self._wall_clock())
        if (
            (limit := self.policy.idle_timeout)
            and self._idle > limit
            and not self.ownership.keepalive
        ):
            raise Shutdown(f"it was idle for {events.describe_duration(limit)} (idle_timeout)")
        self.ownership.step(self.is_needed(), elapsed)

    def is_needed(self) -> bool:
        return bool(self._clients) or self.runs_job() or self._computing

    @contextmanager
    def guarded(self, duty: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (duty, type(error)) not in self._broken:
                self._broken.add((duty, type(error)))
                diagnostics.logger.error("%s failed:\n%s", duty, diagnostics.describe(error))
                advice = f"See: daskstack logs {self.identity.name} scheduler"
                with suppress(Exception):  # Publishing an event may be what is broken.
                    self.emit(EventKind.ERROR, SCHEDULER, f"{duty} failed with {error!r}. {advice}")

    def _roll_call(self) -> dict[str, list[Worker]]:
        """Group workers by machine. A machine runs once all of its workers have joined."""
        machines = defaultdict(list)
        for worker in self._dask.workers():
            found = self.pools.meet(worker.machine, self.now)
            if not found or found[1].state == State.RELEASED:
                self._dask.evict(worker.address, expected=False)
                continue
            pool, member = found
            machines[member.name].append(worker)
            member.heard = max(member.heard, self.now - worker.silence)
            if len(machines[member.name]) >= worker.processes:
                pool.join(member, self.now)
        return machines

    def _least(self, pool: Autoscaler) -> int:
        """Return the fewest machines to run. The default pool first proves that it can have one."""
        proves = pool is self.pools[DEFAULT_POOL] and not self.readiness.started
        return pool.own.minimum or int(pool.own.maximum > 0 and proves)

    def _scale(self, workers: dict[str, list[Worker]]) -> None:
        by_pool = {
            name: [worker for machine in pool.members for worker in workers.get(machine, [])]
            for name, pool in self.pools.items()
        }
        demand = self._demand.machines(self.pools, by_pool, self.now)
        for name, pool in self.pools.items():
            own = {machine: workers[machine] for machine in pool.members if machine in workers}
            load = {m: (sum(w.tasks for w in own[m]), sum(w.nbytes for w in own[m])) for m in own}
            wanted = max(self._least(pool), demand[name])
            if self._taskless > (self.policy.idle_timeout or math.inf):
                one = int(name == DEFAULT_POOL)  # A client may yet scatter something.
                wanted = min(wanted, max(one, self._demand.enough_to_hold(name, by_pool[name])))
            pool.plan(wanted, load, self.now)
        self.pools.drop_emptied()

    def _count_money(self) -> None:
        self._limits.update(self.pools.policy, self.spending())

    def _check_readiness(self) -> None:
        complete = all(
            pool.generation
            and len(pool.in_state(State.RUNNING)) >= pool.own.enough_of(self._least(pool))
            for pool in self.pools.values()
        )
        self.readiness.step(complete, self.policy.connect_timeout, self.now)

    def _pools_answer(self) -> bool:
        return all(pool.pool_answers(self.now) for pool in self.pools.values())

    def _count_idle_time(self, elapsed: float) -> None:
        """Count idle time. Unlike in Dask, held data counts as use, and stuck tasks do not."""
        readiness = self.readiness
        # If Dask cannot tell us, a connected client or a running task is taken for use.
        needed, in_use = not readiness.ready, bool(self._clients) or self._computing
        has_tasks = True
        with self.guarded("watching for use"):
            working, waiting = self._dask.is_working(), self._dask.has_waiting_tasks()
            needed, in_use = needed or waiting, working or self._dask.holds_futures()
            has_tasks = working or waiting
        is_resting = in_use and readiness.ready and not has_tasks and not self.runs_job()
        self._taskless = self._taskless + elapsed if is_resting else 0
        first_check = readiness.checking and not readiness.problem
        growing = any(pool.is_growing(self.now) for pool in self.pools.values())
        if in_use or self.runs_job():
            self._idle = 0
        elif not first_check and not (needed and growing):
            self._idle += elapsed

    def _warn(self) -> None:
        # A client subscribes to warnings just after it connects, so each waits for a second tick.
        clients = self._dask.clients()
        if clients - self._clients:
            self._taskless = 0
        listening, self._clients = clients & self._clients, clients
        for kind, warning in self._limits.warnings(self.policy, self._wall_clock()).items():
            if listening - self._warned[kind]:
                self._warned[kind] |= listening
                self.emit(kind, SCHEDULER, warning)
        answers = self._pools_answer()
        if self._pool_answered and not answers:
            self.emit(EventKind.KEEPER, SCHEDULER, describe_stuck_pool(self.identity))
        self._pool_answered = answers
