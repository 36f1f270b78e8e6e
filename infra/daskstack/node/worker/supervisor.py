"""A worker machine's supervisor: it starts the nannies, reports to the scheduler, and leaves.

It shares no process with users' tasks, so a task that holds the GIL does not silence it.
"""

import asyncio
import itertools
import math
import os
import re
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from dask.utils import format_bytes
from distributed import Nanny
from distributed.core import ConnectionPool, PooledRPCCall

from daskstack.client.route import Fault, Route, UnreachableError
from daskstack.dask_hooks import internals
from daskstack.errors import DaskStackError, Shutdown
from daskstack.model import events, labels, targets
from daskstack.model.codec import dumps, loads
from daskstack.model.events import EventKind
from daskstack.model.machines import SHUTDOWN_SECONDS, NodeConfig
from daskstack.model.messages import Event, Heartbeat, HeartbeatReply
from daskstack.model.work import Execution
from daskstack.node.jobs import items
from daskstack.node.usercode import commands
from daskstack.node.usercode.executions import Executions
from daskstack.node.usercode.worker import START_AGAIN
from daskstack.node.watchdog import Watchdog
from daskstack.node.worker import nannies
from daskstack.system import clock, gpus, leases, nics, startup

BEAT_SECONDS = 2
LEAVING_BEAT_SECONDS = 0.25
CALL_SECONDS = 5
# A task may kill its worker four times before Dask gives it up. Only more is a crash loop.
FREE_RESTARTS_A_MINUTE = 5


class Supervisor:
    """Runs a machine's Dask workers, sends heartbeats, and asks to drain when it has to leave."""

    def __init__(self, config: NodeConfig, watchdog: Watchdog, notices: list[Event]) -> None:
        self.config = config
        self.route = Route(config.scheduler, config.template.keys)
        self.policy = config.policy
        self.watchdog = watchdog
        self.outbox = list(notices)
        self.leaving = ""
        self.exit_by = math.inf
        self._machines = 0
        self._awake = clock.Awake()  # A suspension uses up none of a batch job's time.
        self._wake = asyncio.Event()
        self._executions = Executions(config, internals.scratch())
        self._nannies: list[Nanny] = []
        self._gpus: list[str] = []
        self._generations = itertools.count()
        self._tending: list[asyncio.Task[None]] = []
        self._deaths: deque[float] = deque(maxlen=20)
        # The kernel counts its kills for the whole host, so only a recent one can be ours.
        self._kernel_kills = deque([_kernel_memory_kills()], maxlen=3)

    def leave(self, reason: str, limit: float | None = None) -> None:
        """Ask to be drained. `limit` is the time left, if that may be less than drain_timeout."""
        if not leases.renew(self.config.lease):  # We cancelled its job, so it need not drain.
            limit = 0
        self._leave_within(
            min(self.policy.drain_timeout, math.inf if limit is None else limit), reason
        )

    def _leave_within(self, seconds: float, reason: str) -> None:
        self.leaving = self.leaving or reason
        self.exit_by = min(self.exit_by, self._awake() + seconds)
        self._wake.set()

    async def _mind_walltime(self, lease: Path) -> None:
        """Leave before the job's limit. The keeper writes a note if that is not what we asked."""
        times = self.config.walltime
        age = time.time() - float(os.environ.get(labels.JOB_STARTED_VARIABLE) or time.time())
        started = self._awake() - age
        while True:
            with suppress(OSError):
                note = await asyncio.to_thread(lease.with_suffix(".walltime").read_bytes)
                times = loads(note, tuple[float, float])
            drain_after, end = times or (math.inf, math.inf)
            if (used := self._awake() - started) >= drain_after:
                return self._leave_within(end - used, events.NEAR_WALLTIME)
            await asyncio.sleep(min(drain_after - used, BEAT_SECONDS + used / 20))

    async def _follow_share(self) -> None:
        """Keep to our share of the host's memory, which changes with the cluster's size."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            limit = nannies.memory_limit(self.config, self.policy, self._machines)
            for nanny in self._nannies:
                with suppress(OSError):  # Its worker is restarting.
                    await internals.limit_memory(nanny, limit)

    async def run(self) -> None:
        await self._await_scheduler()
        for number, reason, limit in (
            (signal.SIGTERM, "SIGTERM", None),
            (signal.SIGINT, "SIGINT", None),
            (signal.SIGUSR2, "preemption notice", self.config.notice_seconds),
            (signal.SIGHUP, "its host is shutting down", SHUTDOWN_SECONDS),
        ):
            asyncio.get_running_loop().add_signal_handler(number, self.leave, reason, limit)
        arguments = internals.security(self.config.template.keys).get_connection_args("worker")
        scheduler = (await ConnectionPool(connection_args=arguments))(self.route.address)
        await self._claim_gpus(scheduler)
        tending = [self._tend(nanny) for nanny in self._create_nannies()]
        if self.config.lease:  # Only a batch job has one.
            tending.append(self._mind_walltime(Path(self.config.lease)))
        if nannies.has_a_share(self.config):
            tending.append(self._follow_share())
        startup.settle()
        await asyncio.gather(*tending, self._report(scheduler))  # A failed nanny raises here.

    async def _await_scheduler(self) -> None:
        config, began, complained = self.config, time.monotonic(), False
        while error := await self._probe():
            waited = time.monotonic() - began
            here = f"{config.machine} at {config.listen or _address_towards(config)}"
            story = f"{here}: {error} Its interfaces are {nics.describe()}."
            hopeless = error.fault == Fault.CERTIFICATE
            if hopeless or waited > (self.policy.start_timeout or math.inf):
                raise DaskStackError(story)
            if not complained and waited > self.policy.connect_timeout:
                complained = True
                events.record(EventKind.UNREACHABLE, config.machine, story)
            await asyncio.sleep(0.02 + waited / 20)

    async def _probe(self) -> UnreachableError | None:
        try:
            await asyncio.to_thread(self.route.probe, CALL_SECONDS)
        except UnreachableError as error:
            return error
        return None

    async def _claim_gpus(self, scheduler: PooledRPCCall) -> None:
        if count := (self.config.sizing or self.config.template.sizing).gpus:
            self._gpus = gpus.at_least(count)
        if len(self._gpus) > count:  # Other machines may be on this host.
            claim = {"machine": self.config.machine, "devices": self._gpus, "count": count}
            self._gpus = list(await scheduler.daskstack_gpus(**claim))

    def _create_nannies(self) -> list[Nanny]:
        host = self.config.listen or _address_towards(self.config)
        self._nannies = nannies.create(self.config, host, next(self._generations), self._gpus)
        for nanny in self._nannies:
            internals.on_worker_exit(nanny, self._before_restart)
            nanny.handlers |= {"daskstack_exec": self._execute, "daskstack_renew": self._renew}
        return self._nannies

    async def _tend(self, nanny: Nanny) -> None:
        await nanny
        await nanny.finished()
        if nanny in self._nannies:
            self.leave("its Dask worker was closed")

    async def _renew(self) -> None:
        """Start new Dask workers. The scheduler closes the old ones when they are empty."""
        for nanny in await asyncio.gather(*self._create_nannies()):
            self._tending.append(asyncio.create_task(self._tend(nanny)))

    async def _execute(self, request: str) -> str:
        return dumps(await self._executions.serve(loads(request, Execution)))

    async def _before_restart(self, status: int, over_memory: bool, silent: bool) -> None:
        if status == START_AGAIN:
            return
        await asyncio.to_thread(items.kill_orphans, commands.label_prefix(self.config))
        advice = targets.get(self.config.identity.target).more_memory
        if over_memory:
            limit = format_bytes(self._nannies[0].memory_manager.memory_limit or 0)
            cause = f"out of memory (over its limit of {limit}; {advice})"
        elif silent:
            cause = "it sent no heartbeat within Dask's distributed.scheduler.worker-ttl"
        elif status == -signal.SIGKILL and _kernel_memory_kills() > self._kernel_kills[0]:
            cause = f"out of memory (killed by the kernel; {advice})"
        else:
            cause = events.describe_exit(status)
        self._tell(EventKind.RESTART, f"worker restarted: {cause}")
        self._deaths.append(now := time.monotonic())
        excess = sum(now - death < 60 for death in self._deaths) - FREE_RESTARTS_A_MINUTE
        if status and excess > 0:
            pause = min(2**excess, 30)
            self._tell(EventKind.CRASH_LOOP, f"its worker keeps dying ({cause}); waiting {pause}s")
            await asyncio.sleep(pause)

    def _tell(self, kind: EventKind, message: str) -> None:
        self.outbox.append(events.record(kind, self.config.machine, message))
        self._wake.set()

    async def _report(self, scheduler: PooledRPCCall) -> NoReturn:
        """Send heartbeats until there is a reason to exit."""
        silence, last = 0.0, time.monotonic()
        # We exit a tenth of the grace early, and the scheduler gives up a tenth before that.
        while (left := self._grace(0.1)) > 0:
            # Capped, so that time spent suspended is not held against the scheduler.
            silence += min(time.monotonic() - last, 3 * CALL_SECONDS)
            last = time.monotonic()
            self._wake.clear()
            beat = Heartbeat(
                machine=self.config.machine,
                events=list(self.outbox),
                leaving=self.leaving,
                grace=self._grace(0.2) if self.leaving else 0,
            )
            try:
                async with asyncio.timeout(min(CALL_SECONDS, left)):
                    answer = await scheduler.daskstack_heartbeat(beat=dumps(beat))
            except OSError:  # TimeoutError is one.
                silence = await self._check_scheduler(silence)
            else:
                reply, silence = loads(answer, HeartbeatReply), 0
                del self.outbox[: len(beat.events)]
                self.policy, self._machines = reply.policy, reply.machines
                self.watchdog.feed(reply.policy)
                if reply.released:
                    raise Shutdown(f"released: {self.leaving}" if self.leaving else "released")
            self._kernel_kills.append(_kernel_memory_kills())
            hurried = self.leaving or silence
            with suppress(TimeoutError):
                async with asyncio.timeout(LEAVING_BEAT_SECONDS if hurried else BEAT_SECONDS):
                    await self._wake.wait()
        if not leases.renew(self.config.lease):
            raise Shutdown("released")
        raise Shutdown(f"{self.leaving}; the scheduler did not release it in time")

    def _grace(self, margin: float) -> float:
        return self.exit_by - self._awake() - margin * min(self.policy.drain_timeout, 30)

    async def _check_scheduler(self, silence: float) -> float:
        """Return how much of the silence counts. A host that still answers judges it itself."""
        patience = self.policy.silence_timeout
        if patience and silence > patience:
            raise Shutdown(events.describe_silence("the scheduler", patience))
        if self._grace(0.1) > CALL_SECONDS:
            error = await self._probe()
            if error and error.fault in (Fault.CLOSED, Fault.CERTIFICATE):
                raise Shutdown("the scheduler is gone")
            if error and error.fault == Fault.SILENT and not self.leaving:
                # Each try takes a place in the queue of a scheduler that accepts nothing.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), min(patience or math.inf, 60) / 4)
                return -3 * CALL_SECONDS  # This pause does not count either.
        return silence


def _address_towards(config: NodeConfig) -> str:
    """Return our address on the route to the scheduler. Connecting by UDP sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((config.scheduler.host, config.scheduler.port))
        return str(route.getsockname()[0])
    return socket.gethostname()


def _kernel_memory_kills() -> int:
    with suppress(OSError):
        return sum(map(int, re.findall(r"oom_kill (\d+)", Path("/proc/vmstat").read_text())))
    return 0


async def serve(config: NodeConfig, watchdog: Watchdog, notices: list[Event]) -> None:
    await Supervisor(config, watchdog, notices).run()
