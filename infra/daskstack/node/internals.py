"""Every use that nodes make of Dask's internals. Check this module against each Dask release."""

import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import dask
from distributed import Nanny, Scheduler, Security, Worker
from distributed.active_memory_manager import ActiveMemoryManagerExtension, RetireWorker
from distributed.core import Status
from distributed.node import ServerNode
from distributed.process import AsyncProcess
from distributed.scheduler import TaskState, WorkerState
from tornado.httputil import HTTPServerRequest

from daskstack.contracts import Keys

MACHINE_VARIABLE = "DASKSTACK_MACHINE"


def security(keys: Keys) -> Security:
    """A node has one role's keys, and uses them whichever way it connects."""
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=keys.ca,
        **{f"tls_{role}_cert": keys.cert for role in roles},
        **{f"tls_{role}_key": keys.key for role in roles},
    )


def hide_probes() -> None:
    """Dask logs each of our probes as a handshake that broke off, after TLS has admitted it."""
    logger = logging.getLogger("distributed.comm.tcp")
    logger.addFilter(lambda record: "closed before handshake completed" not in str(record.msg))


class _MutualHttp(ServerNode):
    """Dask's own settings can encrypt its HTTP pages, but cannot ask for a certificate."""

    security: Security

    def start_http_server(
        self, routes: Any, dashboard_address: Any, default_port: int = 0, ssl_options: Any = None
    ) -> None:
        context = self.security.get_listen_args("scheduler")["ssl_context"]
        with dask.config.set({"distributed.scheduler.dashboard.tls.cert": None}):
            super().start_http_server(routes, dashboard_address, default_port, context)


class NodeScheduler(_MutualHttp, Scheduler):
    """Bokeh would be half of its start, so the dashboard is loaded when a page is first wanted."""

    def __init__(self, **options: Any) -> None:
        super().__init__(dashboard=False, **options)
        self.http_application.find_handler = self._find_first_page  # type: ignore[method-assign]

    def _find_first_page(self, request: HTTPServerRequest, **options: Any) -> object:
        application = self.http_application
        if request.method == "GET":  # The control API takes POST.
            del application.find_handler
            with suppress(ImportError):
                from distributed.dashboard.scheduler import connect

                connect(application, self.http_server, self)
        return type(application).find_handler(application, request, **options)


class NodeWorker(_MutualHttp, Worker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # SIGTERM would lose this process's data, so the machine is asked to drain instead.
        supervisor = os.getppid()
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda number, _: _forward(supervisor, number))
            # A process that a task forks must still be able to die of it.
            os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))
        super().__init__(*args, **kwargs)

    async def get_startup_information(self) -> dict[str, Any]:
        information: dict[str, Any] = await super().get_startup_information()
        return information | {"daskstack": os.environ[MACHINE_VARIABLE]}


def _forward(supervisor: int, number: int) -> None:
    if os.getppid() == supervisor:
        os.kill(supervisor, number)


def on_worker_exit(nanny: Nanny, hook: Callable[[int, bool], Awaitable[None]]) -> None:
    """Await `hook(status, over_memory)` before the nanny restarts a worker that has died."""
    # Our workers answer SIGTERM with a drain, which is not what a nanny means by it.
    AsyncProcess.terminate = AsyncProcess.kill  # type: ignore[method-assign]
    restart, memory = nanny._on_worker_exit, nanny.memory_manager

    async def report_and_restart(status: int) -> None:
        if nanny.status == Status.running:
            over_memory, memory._last_terminated_pid = memory._last_terminated_pid > 0, -1
            await hook(status, over_memory)
        await restart(status)

    nanny._on_worker_exit = report_and_restart  # type: ignore[assignment]


def guard_the_door(scheduler: Scheduler, refusal: Callable[[str, dict[str, Any]], str]) -> None:
    """Refuse peers with a reason that they print. No plugin hook can."""
    replies: dict[str, Callable[[str], object]] = {
        "client": lambda why: [{"op": "stream-start", "error": why}],
        "worker": lambda why: {"status": "error", "message": why, "time": time.time()},
    }

    def guarded(peer: str, admit: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
        async def register(comm: Any, **message: Any) -> None:
            if why := refusal(peer, message):
                await comm.write(replies[peer](why))
            else:
                await admit(comm, **message)

        return register

    for peer in replies:
        operation = f"register-{peer}"
        scheduler.handlers[operation] = guarded(peer, scheduler.handlers[operation])


def machine_of(extra: dict[str, Any] | None) -> tuple[str, int]:
    """A worker's machine and how many workers that runs; ("", 0) if it is not one of ours."""
    name, _, processes = (extra or {}).get("daskstack", ":0").partition(":")
    return name, int(processes)


def set_accepting(scheduler: Scheduler, worker: WorkerState, accepting: bool) -> None:
    if accepting == (worker.status == Status.closing_gracefully):
        status = Status.running if accepting else Status.closing_gracefully
        stimulus = _stimulus()
        message = {"op": "worker-status-change", "status": status.name, "stimulus_id": stimulus}
        scheduler.worker_send(worker.address, message)  # First: tasks may follow at once.
        scheduler.handle_worker_status_change(status, worker, stimulus)


def take_back_unstarted_tasks(scheduler: Scheduler, worker: WorkerState) -> None:
    for task in list(worker.processing):
        if task not in worker.executing and task not in worker.long_running:
            scheduler._reschedule(task.key, worker.address, stimulus_id=_stimulus())


def holds_unsaved_data(worker: WorkerState) -> bool:
    staying = (Status.running, Status.paused)
    return any(
        not any(holder.status in staying for holder in task.who_has or ())
        for task in worker.has_what
    )


def copy_data_out(scheduler: Scheduler, workers: Iterable[WorkerState]) -> None:
    """One round of what `retire_workers` does. That gives up when no peer is there yet."""
    policies: set[Any] = {RetireWorker(worker.address) for worker in workers if not worker.actors}
    if policies and scheduler.running:
        ActiveMemoryManagerExtension(scheduler, policies, register=False, start=False).run_once()


def held_only_by(workers: list[WorkerState]) -> set[TaskState]:
    leaving = set(workers)
    return {t for worker in workers for t in worker.has_what if (t.who_has or set()) <= leaving}


async def evict(scheduler: Scheduler, worker: WorkerState, expected: bool) -> None:
    """An expected removal does not count towards KilledWorker."""
    await scheduler.remove_worker(worker.address, expected=expected, stimulus_id=_stimulus())


def connected_clients(scheduler: Scheduler) -> set[str]:
    """Users' clients, not those that tasks open on workers."""
    connected = scheduler.client_comms.keys() & scheduler.clients.keys()
    return {name for name in connected if not name.startswith("Client-worker-")}


def is_computing(scheduler: Scheduler) -> bool:
    return scheduler._active_graph_updates > 0 or any(
        worker.processing for worker in scheduler.workers.values()
    )


def _stimulus() -> str:
    return f"daskstack-{time.time()}"
