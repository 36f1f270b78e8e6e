"""The scheduler machine: Dask's scheduler, and one loop that looks after the cluster."""

import asyncio
import signal
import time
from collections import defaultdict, deque
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import WorkerState
from msgspec.structs import replace

from daskstack import events, startup, versions
from daskstack.contracts import (
    LOOPBACK,
    SCHEDULER,
    Event,
    Heartbeat,
    HeartbeatReply,
    Listing,
    NodeConfig,
    Orders,
    Report,
    dumps,
    loads,
)
from daskstack.errors import ConfigError, DaskStackError
from daskstack.node import api, gate, internals, timers
from daskstack.node.autoscaler import SCALE_DOWN, Autoscaler
from daskstack.node.drain import Drainer
from daskstack.node.readiness import Readiness
from daskstack.node.watchdog import Watchdog

TICK_SECONDS = 0.2
STARTING_TICK_SECONDS = 0.05  # Someone is waiting.
LONGEST_TICK_SECONDS = 2
EVENTS_KEPT = 1000
ROUTINE_EVENTS = (SCALE_DOWN, "refused")  # In `status`, but not pushed to clients.


class Controller:
    def __init__(self, scheduler: Scheduler, config: NodeConfig, notices: list[Event]) -> None:
        self.scheduler = scheduler
        self.identity, self.cluster = config.identity, config.identity.name
        self.versions = versions.installed()
        self.events = deque(notices, EVENTS_KEPT)
        # On a cloud, the pool and our right to list it may come minutes after we do.
        self.autoscaler = Autoscaler(config.policy, self.emit, patient=bool(self.identity.region))
        self.drainer = Drainer(scheduler, self.autoscaler, self.emit)
        self.readiness = Readiness(
            scheduler, f"tls://{config.listen}:{config.scheduler.port}".replace("0.0.0.0", LOOPBACK)
        )
        self.demand = timers.Demand(scheduler)
        self.idleness = timers.Idleness(scheduler)
        # Stands still while the scheduler does, so that its own stall is not blamed on workers.
        self.now = 0.0
        self._processes = 1
        self._clients: set[str] = set()
        self._warned: set[str] = set()
        self._pool_answered = True
        internals.guard_the_door(scheduler, self.refusal)
        scheduler.handlers["daskstack_heartbeat"] = self.heartbeat
        scheduler.handlers["daskstack_policy"] = lambda: dumps(self.autoscaler.policy)
        operations = {"report": self.report, "policy": self.change_policy, "pool": self.orders}
        api.add_routes(scheduler.http_application, {**operations, "event": self.hear})

    def emit(self, kind: str, machine: str, message: str) -> None:
        event = events.record(kind, machine, message)
        self.events.append(event)
        self.scheduler.log_event("daskstack", loads(dumps(event), dict))
        if kind not in ROUTINE_EVENTS:
            self.scheduler.log_event("warn", f"daskstack: {self.cluster}/{machine}: {message}")

    def refusal(self, peer: str, message: dict[str, Any]) -> str:
        if why := gate.refusal(peer, message.get("versions") or {}, self.versions):
            self.emit("refused", SCHEDULER, why)
            return why
        name, _ = internals.machine_of(message.get("extra"))
        if name and self._is_released(name):
            return f"{name} has been released"
        return ""

    def heartbeat(self, beat: str) -> str:
        heard = loads(beat, Heartbeat)
        for event in heard.events:
            self.emit(event.kind, event.machine, event.message)
        if member := self.autoscaler.meet(heard.machine, self.now):
            member.heard = self.now
            if heard.leaving:
                self.autoscaler.drain(member, heard.leaving, due=self.now + heard.grace)
        released = self._is_released(heard.machine)
        return dumps(HeartbeatReply(released=released, policy=self.autoscaler.policy))

    def hear(self, body: bytes) -> None:
        """Take an event from a machine's agent, which outlives its Dask processes."""
        event = loads(body, Event)
        if event.kind != events.EXIT:
            self.emit(event.kind, event.machine, event.message)
        elif member := self.autoscaler.meet(event.machine, self.now):
            self.autoscaler.fail(member, event.message, self.now)

    def orders(self, body: bytes) -> Orders:
        listing = loads(body, Listing)
        if listing.generation != self.autoscaler.generation:
            self.readiness.reset()
        self.autoscaler.observe(listing, self.now)
        return self.autoscaler.orders(self.now)

    def change_policy(self, body: bytes) -> Report:
        changes = loads(body, dict[str, Any])
        policy = replace(self.autoscaler.policy, **changes)
        if changes.get("maximum", 0) > policy.ceiling:
            raise ConfigError(
                f"{policy.maximum} workers is more than max_workers, {policy.ceiling}. Raise it: "
                f"daskstack up {self.cluster} -c max_workers={policy.maximum}"
            )
        minimum, maximum = (min(n, policy.ceiling) for n in (policy.minimum, policy.maximum))
        self.autoscaler.policy = replace(policy, minimum=minimum, maximum=maximum)
        self.idleness.restart(self.now)
        if "minimum" in changes:
            self.readiness.reset()
        if "deadline" in changes:
            self._warned.clear()
        return self.report(body)

    def report(self, _: bytes) -> Report:
        autoscaler, readiness = self.autoscaler, self.readiness
        return Report(
            versions=self.versions,
            generation=autoscaler.generation,
            started=readiness.started,
            ready=readiness.ready,
            problem=autoscaler.crash_loop or readiness.problem,
            pool_answers=autoscaler.pool_answers(self.now),
            policy=autoscaler.policy,
            machines={name: member.state for name, member in autoscaler.members.items()},
            events=list(self.events),
            queued=[member.queued for member in autoscaler.in_state("starting") if member.queued],
        )

    async def tick(self, elapsed: float) -> str:
        """Returns why the cluster should end, if it should."""
        self.now += min(elapsed, LONGEST_TICK_SECONDS)
        autoscaler, policy = self.autoscaler, self.autoscaler.policy
        workers = self._roll_call()
        load = {
            name: (sum(len(w.processing) for w in its), sum(w.nbytes for w in its))
            for name, its in workers.items()
        }
        # An adaptive cluster proves at its start that it can have a worker.
        least = policy.minimum or int(policy.maximum > 0 and not self.readiness.started)
        wanted = max(least, self.demand.machines(policy, self._processes, self.now))
        autoscaler.plan(wanted, load, self.now)
        await self.drainer.step(workers, self.now)
        for member in autoscaler.in_state("released"):
            for worker in workers.get(member.name, []):
                await internals.evict(self.scheduler, worker, expected=False)
        complete = len(autoscaler.in_state("running")) >= least
        self.readiness.step(complete and bool(autoscaler.generation), policy.connect_timeout)
        self._warn()

        waiting = self.scheduler.queued or self.scheduler.unrunnable
        needed = bool(waiting) or not self.readiness.ready
        booting = bool(autoscaler.in_state("starting")) and not autoscaler.failures
        idle = self.idleness.seconds(needed and booting, self.now)
        if policy.idle_timeout and idle > policy.idle_timeout:
            return f"it was idle for {events.describe_duration(policy.idle_timeout)} (idle_timeout)"
        return ""

    def _roll_call(self) -> dict[str, list[WorkerState]]:
        """Group workers by machine. A machine runs once all of its workers have joined."""
        machines = defaultdict(list)
        for worker in self.scheduler.workers.values():
            name, processes = internals.machine_of(worker.extra)
            if name and (member := self.autoscaler.meet(name, self.now)):
                machines[name].append(worker)
                self._processes = processes
                member.heard = max(member.heard, self.now - (time.time() - worker.last_seen))
                if len(machines[name]) >= processes:
                    self.autoscaler.join(member, self.now)
        return machines

    def _warn(self) -> None:
        # A client subscribes to warnings just after it connects, so each waits for a second tick.
        clients = internals.connected_clients(self.scheduler)
        listening, self._clients = clients & self._clients, clients
        warning = timers.deadline_warning(self.cluster, self.autoscaler.policy)
        if warning and listening - self._warned:
            self._warned |= listening
            self.emit("deadline", SCHEDULER, warning)
        answers = self.autoscaler.pool_answers(self.now)
        if self._pool_answered and not answers:
            self.emit("keeper", SCHEDULER, events.describe_stuck_pool(self.identity))
        self._pool_answered = answers

    def _is_released(self, name: str) -> bool:
        member = self.autoscaler.meet(name, self.now)
        return member is None or member.state == "released"


async def serve(config: NodeConfig, watchdog: Watchdog, notices: list[Event]) -> str:
    endpoint = config.scheduler
    internals.hide_probes()
    scheduler = internals.NodeScheduler(
        protocol="tls",
        host=config.listen,
        port=endpoint.port,
        dashboard_address=f"{config.listen}:{endpoint.http_port}",
        security=internals.security(config.template.keys),
    )
    if getattr(scheduler.http_server, "port", None) != endpoint.http_port:  # Dask takes another.
        raise DaskStackError(f"Port {endpoint.http_port} is in use. Run `up` again for another.")
    controller = Controller(scheduler, config, notices)
    signals: list[str] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.append, number.name)
    await scheduler
    startup.settle()
    events.record(events.LISTENING, SCHEDULER, scheduler.address)

    reason, last = "", time.monotonic()
    while not reason:
        watchdog.feed(controller.autoscaler.policy)
        await asyncio.sleep(TICK_SECONDS if controller.readiness.started else STARTING_TICK_SECONDS)
        elapsed, last = time.monotonic() - last, time.monotonic()
        if signals:
            reason = f"the scheduler received {signals[0]}"
        elif scheduler.status != Status.running:
            reason = "a client shut the scheduler down"
        else:
            reason = await controller.tick(elapsed)
    scheduler.log_event("warn", f"daskstack: {controller.cluster} has ended: {reason}")
    await asyncio.sleep(TICK_SECONDS)  # For that to be sent.
    return reason
