"""A cluster in memory: the real controller, autoscaler, drain and pool loop, on fakes.

Nothing here waits. `step` moves the clock, and checks what must always be true.
"""

import itertools
import json
import math
import random
import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from daskstack.client.route import Fault, UnreachableError
from daskstack.dask_hooks.scheduler_view import Result, Worker
from daskstack.dask_hooks.transfer import Outcome
from daskstack.dask_hooks.work import Kind, Work
from daskstack.errors import Shutdown
from daskstack.model.cluster import DEFAULT_POOL, Identity, Rates
from daskstack.model.codec import dumps
from daskstack.model.machines import SUSPENDED, Group, Machine, pool_of
from daskstack.model.messages import Heartbeat, Listing
from daskstack.node.scheduler.controller import Controller
from daskstack.node.scheduler.meter import Meter
from daskstack.settings import schema
from daskstack.targets.common.pool import PoolLoop

SECONDS = 2  # Of one step.
GPU = (("GPU", 1.0),)
ON_DEMAND, SPOT = 3600, 1800  # Dollars an hour, on a cloud.


@dataclass(eq=False)
class Host:
    """A machine, with its one Dask worker."""

    name: str
    generation: str
    boots: float
    room: int
    spot: bool = False
    rate: float = 0
    cause: str = ""  # Why it died, if it has.
    connected: bool = False
    accepting: bool = True
    frozen: bool = False
    suspended: bool = False
    shuffles: bool = False
    notice: str = "preemption notice"
    heard: float = 0
    busy_until: float = 0
    due: float | None = None
    struck: bool = False  # Something outside the controller's power has happened to it.
    data: dict = field(default_factory=dict)


class Pool:
    """One group of machines."""

    def __init__(self, world, group):
        self.world, self.hosts, self.generation, self.group = world, {}, "first", group
        self._prefix = f"{group.stem}-" if group.suffix else "w"
        self.sold_out = False
        self.keeps_listing, self._ended = False, []  # EC2 lists an instance for an hour after.
        self.quota, self.boot_seconds, self.room = 10**6, (4, 4), 10**12
        self.broken_generations, self.launched, self._refused = set(), 0, []
        self._numbers = itertools.count()

    def alive(self):
        return [host for host in self.hosts.values() if not host.cause]

    def listing(self):
        if self.world.drops_message():
            raise KeyError("a reply that nobody expected")
        machines = [
            Machine(
                *(h.name, h.name, "worker", "exited" if h.cause else "running", h.generation),
                cause=h.cause or SUSPENDED * h.suspended,
                spot=h.spot,
            )
            for h in self.hosts.values()
        ]
        return Listing(self.generation, machines + self._refused + self._ended)

    def resize(self, size, release):
        self._refused = []
        for machine in release:
            if host := self.hosts.pop(machine.name, None):
                self.world.kill(host, "removed")
                self._ended += [replace(machine, state="exited")] * self.keeps_listing
        while len(self.hosts) < size:
            name = f"{self._prefix}{next(self._numbers)}"
            if self.sold_out:
                return self._refused.append(
                    Machine("", f"{self._prefix}wait", "worker", "queued", cause="sold out")
                )
            if len(self.alive()) >= self.quota:
                refusal = Machine("", name, "worker", "exited", cause="over quota")
                return self._refused.append(replace(refusal, over_quota=True))
            boots = self.world.now + self.world.chance.uniform(*self.boot_seconds)
            rates = self.world.rates_of(self.group.pool)
            spot = bool(rates and rates.spot) and not self.group.fallback
            rate = rates.of("", spot) if rates else 0
            self.hosts[name] = Host(name, self.generation, boots, self.room, spot, rate)
            self.launched += 1


class Dask:
    """Stands in for SchedulerView. A worker's address is its machine's name."""

    def __init__(self, world):
        self.world, self.hosts, self.copies = world, {}, []
        self.unpicklable, self.lost, self.effort = set(), 0, 0
        self.gpu_backlog, self._gpu_tasks = 0, {}
        self.has_client, self.backlog, self.task_seconds = True, 0, 10
        self.problem = self._check = None
        self.failures = []

    def workers(self):
        now = self.world.now
        return [
            Worker(
                *(name, name, 1, int(h.busy_until > now), sum(r.nbytes for r in h.data.values())),
                *(now - h.heard, h.accepting and now - h.heard < 5),
                shuffles=h.shuffles,
            )
            for name, h in self.hosts.items()
        ]

    def set_accepting(self, address, accepting):
        self.hosts[address].accepting = accepting

    def excuse(self, suspended):
        pass

    def take_back_tasks(self, address, running_too=False):
        pass

    def evict(self, address, expected):
        if host := self.hosts.get(address):
            if lost := [result for key, result in host.data.items() if len(self.holders(key)) == 1]:
                assert host.struck, f"{address} was removed with the only copy of {lost}"
                self.lost += len(lost)
                self._report(address, lost)
            del self.hosts[address]

    def results(self, address):
        self.effort += len(self.hosts[address].data)
        return list(self.hosts[address].data.values())

    def holders(self, key):
        self.effort += 1
        return {name for name, host in self.hosts.items() if key in host.data}

    def copy(self, source, recipient, batch, done):
        self.effort += len(batch)
        self.copies.append((source, recipient, batch, done))

    def deliver(self):
        for _ in range(50):  # A transfer is much quicker than a step.
            copies, self.copies = self.copies, []
            for source, recipient, batch, done in copies:
                if source not in self.hosts or recipient not in self.hosts:
                    done(Outcome(unreachable="connection refused"))
                elif not self.hosts[recipient].frozen:
                    done(self._transfer(self.hosts[source], self.hosts[recipient], batch))
            if not self.copies:
                break
        if self._check and self._check[0] <= self.world.now:
            done, self._check = self._check[1], None
            done(self.problem)

    def _transfer(self, source, recipient, batch):
        if source.cause or source.frozen or recipient.cause or self.world.drops_message():
            return Outcome(unreachable="no answer")
        room = recipient.room - sum(result.nbytes for result in recipient.data.values())
        totals = itertools.accumulate(result.nbytes for result in batch)
        fitting = [result for result, total in zip(batch, totals, strict=True) if total <= room]
        bad = [(i, "TypeError") for i, r in enumerate(fitting) if r.key in self.unpicklable]
        taken = [i for i, result in enumerate(fitting) if result.key not in self.unpicklable]
        for result in (fitting[index] for index in taken):
            assert not result.actor
            if result.key in source.data:
                recipient.data[result.key] = result
                if self.world.chance.random() < 0.5:  # Dask soon drops the copy that is spare.
                    del source.data[result.key]
        return Outcome(taken, bad, [] if fitting else [(0, batch[0].nbytes)])

    def on_loss(self, report):
        self._report = report

    def has_stuck_tasks(self):
        return self.gpu_backlog > 0

    def work(self):
        running = {(): [], GPU: []}
        for name, host in self.hosts.items():
            if (left := host.busy_until - self.world.now) > 0:
                needs = GPU if host.busy_until == self._gpu_tasks.get(name) else ()
                running[needs].append(max(self.task_seconds - left, 0))
        ready, stuck = {(): self.backlog, GPU: self.gpu_backlog}, {GPU: "train-1"}
        return {
            needs: Work(
                [Kind(self.task_seconds, running[needs], {0: count} if count else {})],
                stuck.get(needs, "") if count else "",
            )
            for needs, count in ready.items()
            if count or running[needs]
        }

    def give_task(self, host):
        until = self.world.now + self.task_seconds
        if self.gpu_backlog and pool_of(host.name) == "gpu":
            self.gpu_backlog -= 1
            self._gpu_tasks[host.name] = host.busy_until = until
        elif self.backlog:
            self.backlog -= 1
            host.busy_until = until

    def has_waiting_tasks(self):
        return self.backlog + self.gpu_backlog > 0

    def is_working(self):
        return self._running() > 0

    def holds_futures(self):
        return self.has_client and any(host.data for host in self.hosts.values())

    def running(self, address):
        return ["long-task"] * (self.hosts[address].busy_until > self.world.now)

    def fail(self, key, address, error):
        self.failures.append(str(error))

    def interrupted_tasks(self, machine):
        return []

    def usage(self):
        return None

    def clients(self):
        return {"client"} if self.has_client else set()

    def check_workers(self, timeout, done):
        self._check = self.world.now + (timeout if self.problem else 0), done

    def publish(self, topic, message):
        if topic == "daskstack":
            self.world.events.append(message | {"at": self.world.now})

    def _running(self):
        return sum(host.busy_until > self.world.now for host in self.hosts.values())


class World:
    def __init__(self, seed=0, **settings):
        self.chance, self.now, self.loss_rate = random.Random(seed), 0.0, 0.0
        self.events, self.complaints, self.ended, self.most_machines = [], [], "", 0
        self.settings, self.groups, self.bill = settings, {}, 0
        self.policy, self.pool, self.dask = self._policy(), self.group(), Dask(self)
        identity = Identity("0" * 16, "etl", settings.get("target", "local"), "here", "ann", 0)
        self.controller = Controller(self.dask, identity, self.policy, {}, Meter(0), self._clock)
        complain = self.complaints.append
        self._loop = PoolLoop(lambda g: self.group(*g), self.policy, self, complain, self._clock)
        self._keys = itertools.count()
        self._reported = self._checked = 0

    def group(self, pool=DEFAULT_POOL, fallback=False):
        return self.groups.setdefault(group := Group(pool, fallback), Pool(self, group))

    def rates_of(self, pool):
        return self.controller.pools[pool].own.rates

    def _clock(self):
        return self.now

    def _policy(self):
        spec = schema.validate(self.settings)
        if spec.target == "local":
            return spec.policy(0)
        pools = (policy := spec.policy(0)).by_pool
        for name, its in spec.by_pool.items():
            rates = Rates({"": ON_DEMAND}, {"": SPOT} if its.spot else {})
            pools[name] = replace(pools[name], rates=rates)
        return policy

    # What users and the outside do.

    def up(self, **changes):
        self.settings = schema.merge(self.settings, changes)
        changed = (policy := self._policy()).changes_since(self.policy)
        self.controller.change_policy(json.loads(dumps(changed)))
        self.policy = policy
        return self

    def scatter(self, host, count=1, nbytes=100, actor=False, picklable=True):
        keys = [f"key-{next(self._keys)}" for _ in range(count)]
        host.data |= {key: Result(key, nbytes, not actor, actor) for key in keys}
        self.dask.unpicklable.update([] if picklable else keys)
        return keys

    def release(self, keys):
        for host, key in itertools.product(self.dask.hosts.values(), keys):
            host.data.pop(key, None)

    def scale(self, minimum, maximum=None):
        self.controller.change_policy(
            {"by_pool": {DEFAULT_POOL: {"minimum": minimum, "maximum": maximum or minimum}}}
        )

    def give_notice(self, host, seconds):
        host.due, host.struck = host.due or self.now + seconds, True

    def strike(self, host):
        host.struck = True
        self.kill(host, "signal SIGKILL")

    def freeze(self, host):
        host.frozen = host.struck = True

    def kill(self, host, cause):
        host.cause = host.cause or cause
        self.dask.evict(host.name, expected=False)

    # Time.

    def run(self, seconds):
        for _ in range(seconds // SECONDS):
            if not self.ended:
                self.step()
        return self

    def step(self, stalled=False):
        """While the scheduler is stalled, machines go on and nobody answers them."""
        self.now += SECONDS
        before = {name: len(self.alive(name)) for name in self.controller.pools}
        for host in self.alive():
            self.bill += host.rate * SECONDS / 3600
            if self.now > (self.controller.policy.funded_until or math.inf):
                self.strike(host)  # Its watchdog does this, even if it is frozen.
            elif not host.frozen:
                self._live(host, stalled)
        if not stalled:
            self.dask.deliver()
            self._loop.step()
            try:
                self.controller.tick(SECONDS)
            except Shutdown as reason:
                self.ended = str(reason)
            self._check(before)

    def _live(self, host, stalled):
        if host.due and self.now >= host.due:
            return self.kill(host, "the scheduler did not release it in time")
        if self.now < host.boots or stalled:
            return None
        if host.generation in self.pool.broken_generations:
            return self.kill(host, "it cannot boot")
        if not host.connected and not self.controller.is_released(host.name):
            self.dask.hosts[host.name], host.connected = host, True
        host.heard = self.now
        if host.accepting and host.busy_until <= self.now:
            self.dask.give_task(host)
        if not self.drops_message():
            grace = 0.8 * (host.due - self.now) if host.due else 0
            beat = Heartbeat(host.name, [], host.notice if host.due else "", grace)
            if self.controller.heartbeat(beat).released:
                self.kill(host, "released")

    def call(self, name, listing, reply, timeout):
        """Stands in for the pool loop's Route."""
        if self.drops_message():
            raise UnreachableError(Fault.SILENT, "here", "timed out")
        return self.controller.orders(listing)

    def drops_message(self):
        return self.loss_rate and self.chance.random() < self.loss_rate

    def _check(self, before):
        self.most_machines = max(self.most_machines, len(self.alive()))
        for name, pool in self.controller.pools.items():
            bound = min(2 * pool.own.maximum, pool.own.most_machines)
            assert len(self.alive(name)) <= max(before[name], bound), "a machine beyond the bound"
        assert self.bill <= (self.policy.max_cost or math.inf), "the cap was not kept"
        for event in self.events[self._checked :]:
            if event["kind"] == "data-lost":
                self._reported += int(re.match(r"lost (\d+)", event["message"])[1])
        self._checked = len(self.events)
        assert self._reported == self.dask.lost, "data was lost, and no event says so"

    # What tests look at.

    def said(self, kind):
        return [event["message"] for event in self.events if event["kind"] == kind]

    def alive(self, pool=None):
        groups = (its for group, its in list(self.groups.items()) if pool in (None, group.pool))
        return [host for its in groups for host in its.alive()]

    def hosts(self):
        return list(self.dask.hosts.values())

    def keys(self):
        return {key for host in self.hosts() for key in host.data}

    def states(self):
        return sorted(self.controller.report().machines.values())
