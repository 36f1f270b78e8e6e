"""Dask's scheduler, worker and nanny as nodes run them."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
from dask.base import annotate
from dask.typing import Key
from distributed import Nanny, Scheduler, Security, Worker
from distributed.core import Status
from distributed.node import ServerNode
from distributed.process import AsyncProcess
from distributed.scheduler import TaskState, WorkerState
from distributed.spill import SpillBuffer
from distributed.worker import WORKER_ANY_RUNNING
from tornado.httputil import HTTPServerRequest

from daskstack.dask_hooks import tls
from daskstack.dask_hooks.transfer import Transfers
from daskstack.errors import DaskStackError
from daskstack.model.cluster import Keys
from daskstack.model.machines import pool_of
from daskstack.system import diagnostics

MACHINE_VARIABLE = "DASKSTACK_MACHINE"
STALL_SECONDS = 2  # A scheduler that has not ticked for this long was not listening either.
SILENT = "check-worker-ttl"  # How Dask begins its reason to restart a silent worker.
ASKED_BY_CLIENT = "client-restart"  # How Dask begins the reason for such a restart.
SPILLING = 0.75  # At this much of its limit, a worker spills and does not yet pause.
_NEW_LIMIT = "daskstack-memory-limit"
_POOL, _NO_ADDRESS = "daskstack_pool", "tls://0.0.0.0:0"
# Ours replace these timers, wherever the user's Dask config sets them.
REPLACED_CONFIG = {
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.lifetime.duration": None,
}


def security(keys: Keys) -> Security:
    """Return TLS settings that use the node's one set of keys for every kind of connection."""
    tls.isolate_failures()
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=keys.ca,
        **{f"tls_{role}_cert": keys.cert for role in roles},
        **{f"tls_{role}_key": keys.key for role in roles},
    )


def scratch() -> Path:
    return Path(dask.config.get("temporary-directory"))


def hide_probes() -> None:
    """Keep Dask from logging each of our probes as a broken handshake."""
    logger = logging.getLogger("distributed.comm.tcp")
    logger.addFilter(lambda record: "closed before handshake completed" not in str(record.msg))


class _MutualHttp(ServerNode):
    """Requires a client certificate for HTTP pages, which Dask's own settings cannot do."""

    security: Security

    def start_http_server(
        self, routes: Any, dashboard_address: Any, default_port: int = 0, ssl_options: Any = None
    ) -> None:
        context = self.security.get_listen_args("scheduler")["ssl_context"]
        with dask.config.set({"distributed.scheduler.dashboard.tls.cert": None}):
            super().start_http_server(routes, dashboard_address, default_port, context)


class NodeScheduler(_MutualHttp, Scheduler):
    """Reports each worker before removing it, and does not blame workers for its own stalls."""

    def __init__(self, **options: Any) -> None:
        self.before_removal: Callable[[WorkerState], None] = lambda worker: None
        self.on_client_restart: Callable[[str], None] = lambda message: None
        self.successors: dict[str, str] = {}  # Where tasks go that ask for a replaced worker.
        self.suspended: set[str] = set()  # Workers that are silent, and will answer again.
        self._awake = time.time()
        # Bokeh would be half of the start, so the dashboard is loaded for its first page.
        super().__init__(dashboard=False, **options)
        self.http_application.find_handler = self._find_first_page  # type: ignore[method-assign]
        self.on_stream(_NEW_LIMIT, self._note_limit)

    async def remove_worker(self, address: str, **options: Any) -> Any:
        """Call `before_removal` first. Dask removes every worker through this method."""
        try:
            if worker := self.workers.get(self.coerce_address(address)):
                self.before_removal(worker)
        except Exception as error:  # The worker must go all the same.
            diagnostics.logger.error("%s", diagnostics.describe(error))
        return await super().remove_worker(address, **options)

    async def restart_workers(self, workers: list[str] | None = None, **options: Any) -> Any:
        if options["stimulus_id"].startswith(SILENT):
            workers = [address for address in workers or [] if address not in self.suspended]
        if options["stimulus_id"].startswith(ASKED_BY_CLIENT):
            count = len(self.workers if workers is None else workers)
            self.on_client_restart(f"{count} workers restarted: the client asked")
        return await super().restart_workers(workers, **options)

    def valid_workers(self, ts: TaskState) -> set[WorkerState] | None:
        if pool := pool_asked_by(ts):
            return {each for each in self.running if pool_of(machine_of(each.extra)[0]) == pool}
        if self.successors and ts.worker_restrictions:
            ts.worker_restrictions = {self.successors.get(a, a) for a in ts.worker_restrictions}
        return super().valid_workers(ts)

    async def check_worker_ttl(self) -> None:
        self.excuse_stall()
        await super().check_worker_ttl()

    def put_plugin_first(self, name: str, pickled: bytes) -> None:
        """Give a plugin to each worker that joins from now on, before the user's own plugins."""
        others = {key: each for key, each in self.worker_plugins.items() if key != name}
        self.worker_plugins = {name: pickled, **others}

    def send_to_our_workers(self, message: dict[str, Any]) -> list[str]:
        """Send on the stream that carries tasks. Returns the addresses of the workers."""
        ours = [address for address, each in self.workers.items() if machine_of(each.extra)[0]]
        for address in ours:
            self.worker_send(address, message)
        return ours

    def on_stream(self, operation: str, handler: Callable[..., None]) -> None:
        self.stream_handlers[operation] = handler

    def excuse_stall(self) -> None:
        """Do not count as a worker's silence the time in which we could not have heard it."""
        before, self._awake = self._awake, time.time()
        if (stall := self._awake - before - STALL_SECONDS) > 0:
            for worker in self.workers.values():
                worker.last_seen = min(worker.last_seen + stall, self._awake)

    def _note_limit(self, worker: str, limit: int) -> None:
        if state := self.workers.get(worker):
            self.total_memory += limit - state.memory_limit
            state.memory_limit = limit

    def _find_first_page(self, request: HTTPServerRequest, **options: Any) -> object:
        application = self.http_application
        if request.method == "GET":  # The control API takes POST.
            del application.find_handler
            with suppress(ImportError):
                from distributed.dashboard.scheduler import connect

                connect(application, self.http_server, self)
        return type(application).find_handler(application, request, **options)


class HookedWorker(_MutualHttp, Worker):
    """Passes signals on to its supervisor, and moves results in a drain."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # SIGTERM would lose this process's data, so the machine is asked to drain instead.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda number, _: _forward(number))
            # A process that a task forks must still be able to die of it.
            os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))
        tls.isolate_failures()
        self._outdated: set[Key] = set()
        super().__init__(*args, **kwargs)
        transfers = Transfers(self)
        self.handlers |= {"daskstack_give": transfers.give, "daskstack_take": transfers.take}
        self.handlers["daskstack_read"] = transfers.streams.read
        self.handlers["daskstack_spill"] = self.spill_everything
        self.handlers["daskstack_limit"] = self.approach_limit

    def on_stream(self, operation: str, handler: Callable[..., None]) -> None:
        self.stream_handlers[operation] = handler

    def held_keys(self) -> set[Key]:
        return {*self.data, *self.state.actors}

    def renew_on_use(self, keys: set[Key], renew: Callable[[object, bool], object]) -> None:
        """Replace these values by `renew(value, is_actor)`, when a task first needs each."""
        self._outdated, self._renew = keys - self.state.actors.keys(), renew
        for actor in self.state.actors.values():
            renew(actor, True)

    async def execute(self, key: Key, *, stimulus_id: str) -> Any:
        if self._outdated:
            needed = self._outdated & {each.key for each in self.state.tasks[key].dependencies}
            self._outdated -= needed
            for held in needed:
                with suppress(Exception):  # Dask meets the same error, and reports it.
                    if (renewed := self._renew(value := self.data[held], False)) is not value:
                        self.data[held] = renewed
        return await super().execute(key, stimulus_id=stimulus_id)

    def spill_everything(self) -> None:
        data: Any = self.data
        while getattr(data, "fast", None) and data.evict() >= 0:
            pass

    def approach_limit(self, limit: int) -> int:
        """Move the memory limit no faster than data can spill, and return where it is now."""
        manager, used = self.memory_manager, self.monitor.get_process_memory()
        limit = max(limit, min(manager.memory_limit or 0, int(used / SPILLING)))
        manager.memory_limit = limit
        if isinstance(self.data, SpillBuffer) and manager.memory_target_fraction:
            self.data.n = limit * manager.memory_target_fraction
        self.tell_scheduler({"op": _NEW_LIMIT, "limit": limit})
        return limit

    def tell_scheduler(self, message: dict[str, Any]) -> None:
        if self.status in WORKER_ANY_RUNNING:
            self.batched_send(message)

    async def get_startup_information(self) -> dict[str, Any]:
        information: dict[str, Any] = await super().get_startup_information()
        return information | {"daskstack": os.environ[MACHINE_VARIABLE]}


def _forward(number: int) -> None:
    if (
        (supervisor := multiprocessing.parent_process())
        and supervisor.pid
        and supervisor.is_alive()
    ):
        os.kill(supervisor.pid, number)


async def limit_memory(nanny: Nanny, limit: int) -> None:
    """Move a live worker's limit towards this one. It may take several calls to get there."""
    if nanny.memory_manager.memory_limit != limit and nanny.worker_address and nanny.process:
        limit = await nanny.rpc(nanny.worker_address).daskstack_limit(limit=limit)
        nanny.memory_manager.memory_limit = nanny.process.worker_kwargs["memory_limit"] = limit


def on_worker_exit(nanny: Nanny, hook: Callable[[int, bool, bool], Awaitable[None]]) -> None:
    """Await `hook(status, over_memory, silent)` before the nanny restarts a worker that died."""
    # Our workers answer SIGTERM with a drain, which is not what a nanny means by it.
    AsyncProcess.terminate = AsyncProcess.kill  # type: ignore[method-assign]
    restart, memory, why = nanny._on_worker_exit, nanny.memory_manager, ""

    async def kill(timeout: float = 5, reason: str = "nanny-kill") -> None:
        nonlocal why
        why = reason
        await nanny.kill(timeout=timeout, reason=reason)

    async def report_and_restart(status: int) -> None:
        nonlocal why
        if nanny.status == Status.running and not why.startswith(ASKED_BY_CLIENT):
            over_memory, memory._last_terminated_pid = memory._last_terminated_pid > 0, -1
            await hook(status, over_memory, why.startswith(SILENT))
        why = ""
        await restart(status)

    nanny.handlers["kill"] = kill
    nanny._on_worker_exit = report_and_restart  # type: ignore[assignment]


def guard_registration(scheduler: Scheduler, check: Callable[[str, dict[str, Any]], None]) -> None:
    """Refuse the peers for which `check` raises. Unlike with a plugin, they print the reason."""
    replies: dict[str, Callable[[str], object]] = {
        "client": lambda why: [{"op": "stream-start", "error": why}],
        "worker": lambda why: {"status": "error", "message": why, "time": time.time()},
    }

    def guarded(peer: str, admit: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
        async def register(comm: Any, **message: Any) -> None:
            try:
                check(peer, message)
            except DaskStackError as error:
                await comm.write(replies[peer](str(error)))
            else:
                await admit(comm, **message)

        return register

    for peer in replies:
        operation = f"register-{peer}"
        scheduler.handlers[operation] = guarded(peer, scheduler.handlers[operation])


def asking_for(pool: str) -> AbstractContextManager[object]:
    """Send the tasks that are submitted inside to one pool, whatever its workers' resources."""
    # Dask looks for valid workers only if a task has a restriction, so it gets one that fits none.
    asking: AbstractContextManager[object] = annotate(workers=_NO_ADDRESS, **{_POOL: pool})
    return asking


def pool_asked_by(task: TaskState) -> str | None:
    return task.annotations.get(_POOL) if task.annotations else None


def machine_of(extra: dict[str, Any] | None) -> tuple[str, int]:
    """Return a worker's machine and that machine's number of workers, or ("", 0) if foreign."""
    name, _, processes = (extra or {}).get("daskstack", ":0").partition(":")
    return name, int(processes)
