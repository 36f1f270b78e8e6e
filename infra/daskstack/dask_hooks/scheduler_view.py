"""Dask's scheduler, as the controller sees and steers it."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

from dask.typing import Key
from distributed.core import Status, error_message
from distributed.scheduler import WorkerState, heartbeat_interval

from daskstack.dask_hooks import internals, readiness_check
from daskstack.dask_hooks.transfer import Outcome
from daskstack.dask_hooks.work import Needs, Work, outstanding
from daskstack.errors import DaskStackError
from daskstack.model.history import Sample
from daskstack.model.messages import Usage

RESPONSE_SECONDS = 5  # How late its heartbeat may be before a worker is not trusted with data.

JOB_CLIENT = "daskstack_job"  # It submits the items of jobs.
NOT_USERS = ("Client-worker-", f"Client-{readiness_check.NAME}-", f"Client-{JOB_CLIENT}-")
_SHARED = {"publish": "datasets", "variables": "variables", "queues": "queues", "events": "_events"}
_TASK_STATES = ("waiting", "no-worker", "queued", "processing", "memory", "erred")


class Worker(NamedTuple):
    """One Dask worker process."""

    address: str
    machine: str
    processes: int  # How many workers its machine runs.
    tasks: int
    nbytes: int
    silence: float  # Seconds since its last heartbeat.
    healthy: bool  # It is responsive, and neither paused nor leaving.
    threads: int = 1
    memory_limit: int = 0
    resources: Mapping[str, float] = {}
    shuffles: bool = False  # Dask starts a shuffle again if any of its workers leaves.


class Result(NamedTuple):
    """Describes one value that a worker holds."""

    key: Key
    nbytes: int
    scattered: bool
    actor: bool


class SchedulerView:
    """Reads and steers Dask's scheduler for the controller, which tests run on a fake of this."""

    def __init__(self, scheduler: internals.NodeScheduler, address: str) -> None:
        self._scheduler, self._address = scheduler, address
        self._background: set[asyncio.Task[None]] = set()
        self._checking = False
        self._transitions = self._users_transitions = self._connections = 0
        self._interrupted: dict[str, list[str]] = {}
        self._supervisors: dict[str, str] = {}

    # Workers.

    def workers(self) -> list[Worker]:
        """Return the workers that run on our machines."""
        self._scheduler.excuse_stall()
        states, now, found = self._scheduler.workers, time.time(), []
        patience = RESPONSE_SECONDS + heartbeat_interval(len(states))
        shuffles = getattr(self._scheduler.plugins.get("shuffle"), "active_shuffles", {}).values()
        shuffling = {address for its in shuffles for address in its.participating_workers}
        for address, state in states.items():
            machine, processes = internals.machine_of(state.extra)
            silence = now - state.last_seen
            healthy = state.status == Status.running and silence < patience
            if machine:
                worker = Worker(
                    address=address,
                    machine=machine,
                    processes=processes,
                    tasks=len(state.processing),
                    nbytes=state.nbytes,
                    silence=silence,
                    healthy=healthy,
                    threads=state.nthreads,
                    memory_limit=state.memory_limit,
                    resources=state.resources,
                    shuffles=address in shuffling,
                )
                found.append(worker)
                self._supervisors[machine] = state.nanny or ""
        return found

    def supervisor_of(self, machine: str) -> Any:
        """Return a connection to a machine, which lasts while its Dask workers restart."""
        address = self._supervisors.get(machine)
        return self._scheduler.rpc(address) if address else None

    def interrupted_tasks(self, machine: str) -> list[str]:
        """Return the tasks that a machine was running when it, or one of its workers, died."""
        if machine in self._interrupted:
            return self._interrupted.pop(machine)
        workers = self._scheduler.workers.values()
        its = [worker for worker in workers if internals.machine_of(worker.extra)[0] == machine]
        return [key for worker in its for key in _running(worker)]

    def set_accepting(self, address: str, accepting: bool) -> None:
        scheduler, worker = self._scheduler, self._scheduler.workers[address]
        if accepting == (worker.status == Status.closing_gracefully):
            status = Status.running if accepting else Status.closing_gracefully
            stimulus = _stimulus()
            message = {"op": "worker-status-change", "status": status.name, "stimulus_id": stimulus}
            scheduler.worker_send(address, message)  # First: tasks may follow at once.
            scheduler.handle_worker_status_change(status, worker, stimulus)

    def excuse(self, suspended: set[str]) -> None:
        """Keep Dask from restarting these workers for their silence."""
        self._scheduler.suspended = suspended

    def take_back_tasks(self, address: str, running_too: bool = False) -> None:
        worker = self._scheduler.workers[address]
        for task in list(worker.processing):
            if running_too or (task not in worker.executing and task not in worker.long_running):
                self._scheduler._reschedule(task.key, address, stimulus_id=_stimulus())

    def running(self, address: str) -> list[Key]:
        return [task.key for task in self._scheduler.workers[address].executing]

    def fail(self, key: Key, address: str, error: Exception) -> None:
        """Make a running task fail, whatever retries it has."""
        (task := self._scheduler.tasks[key]).retries = 0
        failure: dict[str, Any] = {**error_message(error), "worker": address, "run_id": task.run_id}
        del failure["status"]
        self._scheduler.handle_task_erred(key=key, stimulus_id=_stimulus(), **failure)

    def redirect(self, successors: dict[str, str]) -> None:
        """Send the tasks that ask for one of these workers to its successor."""
        earlier = {old: successors.get(new, new) for old, new in self._scheduler.successors.items()}
        self._scheduler.successors = earlier | successors

    def evict(self, address: str, expected: bool) -> None:
        """Remove a worker. An expected removal does not count towards KilledWorker."""
        self._start(
            self._scheduler.remove_worker(address, expected=expected, stimulus_id=_stimulus())
        )

    # Data.

    def results(self, address: str) -> list[Result]:
        return _results(self._scheduler.workers[address])

    async def spill(self, address: str) -> None:
        await self._scheduler.rpc(address).daskstack_spill()

    def holders(self, key: Key) -> set[str]:
        task = self._scheduler.tasks.get(key)
        return {worker.address for worker in task.who_has or ()} if task else set()

    def copy(
        self, source: str, recipient: str, batch: Sequence[Result], done: Callable[[Outcome], None]
    ) -> None:
        """Have the recipient fetch as many of these results as it has room for."""

        async def fetch() -> None:
            keys, sizes = [result.key for result in batch], [result.nbytes for result in batch]
            try:
                remote = self._scheduler.rpc(recipient)
                outcome = Outcome(
                    *await remote.daskstack_take(source=source, keys=keys, sizes=sizes)
                )
                # This also has the recipient drop whatever was released meanwhile.
                self._scheduler.add_keys(recipient, [keys[index] for index in outcome.taken])
            except Exception as error:
                outcome = Outcome(unreachable=repr(error))
            done(outcome)

        self._start(fetch())

    def on_loss(self, report: Callable[[str, list[Result]], None]) -> None:
        """Call `report` with a machine and its results, whenever the last copies go with it."""

        def count(worker: WorkerState) -> None:
            machine, results = internals.machine_of(worker.extra)[0], _results(worker)
            self._interrupted[machine] = _running(worker)
            if lost := [r for r in results if r.actor or len(self.holders(r.key)) == 1]:
                report(machine or worker.address, lost)

        self._scheduler.before_removal = count

    # Work. None of this counts the tasks of our own readiness check.

    def has_stuck_tasks(self) -> bool:
        return bool(self._scheduler.unrunnable)

    def work(self) -> dict[Needs, Work]:
        return outstanding(self._scheduler)

    def has_waiting_tasks(self) -> bool:
        return bool(self._scheduler.queued or self._scheduler.unrunnable)

    def is_working(self) -> bool:
        """Return whether tasks run, or one has changed its state since the last call."""
        scheduler, before = self._scheduler, self._users_transitions
        if scheduler.transition_counter != self._transitions:
            self._transitions = scheduler.transition_counter
            self._users_transitions = sum(
                sum(prefix.state_counts.values())
                for name, prefix in scheduler.task_prefixes.items()
                if name != readiness_check.NAME
            )
        return self._users_transitions != before or self._is_computing()

    def holds_futures(self) -> bool:
        return any(self._scheduler.clients[name].wants_what for name in self.clients())

    def clients(self) -> set[str]:
        """Return users' clients, without those that tasks open on workers."""
        connected = self._scheduler.client_comms.keys() & self._scheduler.clients.keys()
        return {name for name in connected if not name.startswith(NOT_USERS)}

    def count_connection(self, client: str) -> None:
        self._connections += not client.startswith(NOT_USERS)

    def usage(self) -> Usage:
        tasks, workers = Counter[str](), self._scheduler.workers.values()
        for name, prefix in self._scheduler.task_prefixes.items():
            if name != readiness_check.NAME:
                tasks.update({str(state): count for state, count in prefix.states.items()})
        return Usage(
            tasks={state: tasks[state] for state in _TASK_STATES},
            memory=sum(worker.memory.process for worker in workers),
            memory_limit=sum(worker.memory_limit for worker in workers),
            connections=self._connections,
        )

    def sample(self, now: float, machines: int) -> tuple[Sample, float]:
        """Describe the workers now. Also returns how many machines' worth of threads are busy."""
        workers = self._scheduler.workers.values()
        busy = {worker: min(len(worker.processing), worker.nthreads) for worker in workers}
        threads = sum(worker.nthreads for worker in workers)
        sample = Sample(
            time=now,
            machines=machines,
            threads=threads,
            busy=sum(busy.values()),
            cpu=sum(worker.metrics.get("cpu", 0) for worker in workers) / 100,
            memory=sum(worker.metrics.get("memory", 0) for worker in workers),
            memory_limit=sum(worker.memory_limit for worker in workers),
            spilled=sum(w.metrics.get("spilled_bytes", {}).get("disk", 0) for w in workers),
        )
        shares = (busy[w] / w.nthreads / max(internals.machine_of(w.extra)[1], 1) for w in workers)
        return sample, sum(shares)

    def task_times(self) -> dict[str, tuple[int, float]]:
        """Return how many tasks of each kind have finished, and the seconds that they computed."""
        return {
            name: (prefix.state_counts["memory"], prefix.all_durations["compute"])
            for name, prefix in self._scheduler.task_prefixes.items()
            if name != readiness_check.NAME and "compute" in prefix.all_durations
        }

    def executing(self) -> set[Key]:
        """Return the tasks that were running at their workers' last heartbeats."""
        return {
            task.key for worker in self._scheduler.workers.values() for task in worker.executing
        }

    def has_reached_a_worker(self, key: Key) -> bool:
        task = self._scheduler.tasks.get(key)
        return bool(task and task.state in ("processing", "memory", "erred"))

    def check_workers(self, timeout: float, done: Callable[[str | None], None]) -> None:
        """Have the workers compute together, and call `done` with the problem, if there is one."""

        async def check() -> None:
            self._checking = True
            try:
                await readiness_check.compute_together(self._scheduler, self._address, timeout)
                done(None)
            except DaskStackError as error:
                done(str(error))
            except Exception as error:
                done(f"the workers could not be checked: {error!r}")
            self._checking = False

        # A cluster at work has shown that it can, and our tasks would queue behind the user's.
        if self._is_computing():
            done(None)
        else:
            self._start(check())

    async def forget_everything(self) -> None:
        """Drop every result, all that clients have shared or registered, and the workers' state."""
        scheduler = self._scheduler
        for extension, container in _SHARED.items():
            getattr(scheduler.extensions[extension], container).clear()
        for plugins in (scheduler.worker_plugins, scheduler.nanny_plugins):
            for name in plugins.keys() - {"shuffle"}:
                if not name.startswith("daskstack-"):
                    del plugins[name]
        scheduler.task_metadata.clear()
        await scheduler.restart(timeout=120, stimulus_id=f"{internals.ASKED_BY_CLIENT}-keepalive")

    def publish(self, topic: str, message: object) -> None:
        self._scheduler.log_event(topic, message)

    def _is_computing(self) -> bool:
        return (self._scheduler._active_graph_updates > 0 and not self._checking) or any(
            task.prefix.name != readiness_check.NAME
            for worker in self._scheduler.workers.values()
            for task in worker.processing
        )

    def _start(self, work: Coroutine[Any, Any, Any]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)


def _results(worker: WorkerState) -> list[Result]:
    return [
        Result(task.key, task.get_nbytes(), not task.run_spec, task.actor)
        for task in worker.has_what
        if task.prefix.name != readiness_check.NAME
    ]


def _running(worker: WorkerState) -> list[str]:
    """Return a worker's running tasks. One that began after its last heartbeat is a guess."""
    order = sorted(worker.processing, key=lambda t: (t not in worker.executing, t.priority or ()))
    return [str(t.key) for t in order[: worker.nthreads] if t.prefix.name != readiness_check.NAME]


def _stimulus() -> str:
    return f"daskstack-{time.time()}"
