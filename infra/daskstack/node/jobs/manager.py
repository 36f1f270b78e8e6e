"""Starts, follows and stops the cluster's jobs, on the scheduler."""

import asyncio
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import psutil
from distributed import Client
from distributed.system import MEMORY_LIMIT

from daskstack.dask_hooks import internals
from daskstack.dask_hooks.scheduler_view import JOB_CLIENT, SchedulerView
from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import events
from daskstack.model.work import JOB_PREFIX, Item, Job, JobState, KeptFile, Submission
from daskstack.node.jobs.arrays import Array
from daskstack.node.jobs.attempt import Attempt
from daskstack.node.jobs.items import JOB_MESSAGE
from daskstack.node.jobs.record import Record
from daskstack.node.jobs.workplace import Machine, Plan, Workplace
from daskstack.node.scheduler.controller import Controller
from daskstack.node.scheduler.journal import Journal
from daskstack.node.usercode.workspaces import Workspaces
from daskstack.system import diagnostics
from daskstack.system.names import fresh

MEMORY_SHARE = 0.8  # How much of the machine's memory a job and the scheduler may use together.
LAST_SECONDS = 30  # Jobs are stopped this long before the cluster's end, to keep their files.

T = TypeVar("T")


@dataclass
class _Running:
    record: Record
    plan: Plan
    submission: Submission
    stop: threading.Event = field(default_factory=threading.Event)
    ended_by: str = ""  # Why the cluster ends, if that is what stops it.
    task: asyncio.Task[None] | None = None


class Jobs:
    def __init__(
        self,
        scheduler: internals.NodeScheduler,
        dask: SchedulerView,
        controller: Controller,
        workspaces: Workspaces,
        machine: Machine,
        journal: Journal | None,
    ) -> None:
        self._scheduler, self._dask, self._controller = scheduler, dask, controller
        self._workspaces, self._machine, self._journal = workspaces, machine, journal
        self._running: dict[str, _Running] = {}
        scheduler.handlers["daskstack_job"] = self._serve_worker

    def start(self, submission: Submission) -> Job | list[str]:
        """Returns the job, or else the digests whose contents the client must send first."""
        self._check(submission)
        if isinstance(code := self._workspaces.receive(submission.offer), list):
            return code
        id, folder = fresh(JOB_PREFIX), code.workspace.folder
        job = Job(
            id,
            submission.command,
            JobState.RUNNING,
            started=time.time(),
            submitted=submission.submitted,
            shared_folder=folder if self._machine.disk.sees(folder) else "",
            ends_cluster=submission.ends_cluster,
        )
        plan = Plan(
            id,
            submission.command,
            bool(submission.lines),
            code.workspace,
            dict(code.contents),
            submission.python_path,
            self._workspaces.image_time,
            self._controller.policy.connect_timeout,
        )
        running = _Running(Record(job, submission.lines, self._journal), plan, submission)
        first = None if submission.pool or submission.lines else self._begin_here(running)
        self._running[id] = running
        self._controller.note_job(job := running.record.save())
        running.task = asyncio.create_task(self._see_through(running, first))
        return job

    def cancel(self, id: str, ended_by: str = "") -> None:
        if (running := self._running.get(id)) and not running.stop.is_set():
            running.ended_by = ended_by
            running.stop.set()
            self._tell_workers(id, has_ended=False)

    def mind_the_end(self) -> None:
        if self._running and (ending := self._controller.ending()):
            lead = min(LAST_SECONDS, (ending[0] - self._controller.policy.created) / 4)
            if time.time() > ending[0] - lead:
                self._stop_all(ending[1])

    async def finish(self, cause: str, seconds: float) -> None:
        self._stop_all(cause)
        if tasks := [running.task for running in self._running.values() if running.task]:
            await asyncio.wait(tasks, timeout=seconds)

    def _stop_all(self, cause: str) -> None:
        for id in self._running:
            self.cancel(id, cause)

    def _check(self, submission: Submission) -> None:
        policy, name = self._controller.policy, self._controller.identity.name
        if (pool := submission.pool) and pool not in policy.by_pool:
            raise ConfigError(events.describe_unknown_pool(name, pool, policy))
        able = [policy.by_pool[pool]] if pool else policy.by_pool.values()
        if (pool or submission.lines) and not any(its.maximum for its in able):
            raise ConfigError(
                f"This job needs a worker, and {name} is set to have none"
                f"{f' in pool {pool}' if pool else ''}. Raise n_workers, for example to [0, 2]."
            )

    def _begin_here(self, running: _Running) -> tuple[Workplace, Attempt]:
        place = None
        try:
            place = Workplace(running.plan, self._machine)
            label = f"{self._machine.label_prefix}{running.plan.id}"
            return place, Attempt(place, label, 1, "", running.record, running.stop)
        except (OSError, ConfigError) as error:
            if place:
                place.remove()
            cause = f"The scheduler cannot save the job's files: {error}."
            raise error if isinstance(error, ConfigError) else ConfigError(cause) from None

    async def _see_through(
        self, running: _Running, first: tuple[Workplace, Attempt] | None
    ) -> None:
        record = running.record
        try:
            items = await (
                _in_thread(self._run_here, running, first)
                if first
                else self._run_on_workers(running)
            )
        except Exception as error:
            diagnostics.logger.error("%s", diagnostics.describe(error))
            items = [Item("", JobState.FAILED, 1, f"daskstack could not run it: {error!r}")]
        self._tell_workers(record.job.id, has_ended=True)
        await _in_thread(record.flush)  # Whoever hears of the end can then read all of the output.
        ended = record.save(ended=time.time(), **_verdict(items, running))
        await _in_thread(record.flush)
        del self._running[ended.id]
        self._controller.note_job(ended)

    def _run_here(self, running: _Running, first: tuple[Workplace, Attempt]) -> list[Item]:
        def room() -> float:
            return float(MEMORY_SHARE * MEMORY_LIMIT - psutil.Process().memory_info().rss)

        for tries_left in reversed(range(running.submission.retries + 1)):
            place, attempt = first
            item = attempt.finish(room)
            place.remove()
            if item.state == JobState.SUCCEEDED:
                running.record.settle(attempt.id)
            if item.state != JobState.FAILED or not tries_left:
                break
            first = self._begin_here(running)
        return [item]

    async def _run_on_workers(self, running: _Running) -> list[Item]:
        record, controller = running.record, self._controller
        options = {
            "name": JOB_CLIENT,
            "security": self._scheduler.security,
            "set_as_default": False,
        }

        def report() -> None:
            if dict(Counter(item.state for item in record.items)) != record.job.items:
                controller.note_job(record.save())

        async with Client(self._machine.scheduler, asynchronous=True, **options) as client:
            array = Array(client, self._dask, record, running.submission, controller.is_leaving)
            return await array.run(running.stop, report)

    def _tell_workers(self, id: str, has_ended: bool) -> None:
        self._scheduler.send_to_our_workers({"op": JOB_MESSAGE, "job": id, "has_ended": has_ended})

    async def _serve_worker(
        self, verb: str, job: str, key: object = None, content: bytes = b""
    ) -> bytes | str | None:
        """Returns text for a failure. A worker can add to a job only while that runs on workers."""
        running = self._running.get(job)
        if not running or not (running.submission.pool or running.submission.lines):
            return None if verb == "plan" else f"{job} is not running"
        if verb == "plan":
            return None if running.stop.is_set() else msgspec.msgpack.encode(running.plan)
        record = running.record
        try:
            if verb == "write":
                record.write(content)
            elif verb == "put":
                await _in_thread(record.put, str(key), content)
            else:
                files, attempt = msgspec.msgpack.decode(content, type=tuple[list[KeptFile], int])
                await _in_thread(record.keep, files, attempt, int(str(key)))
        except (DaskStackError, OSError) as error:
            return str(error)
        return None


def _verdict(items: list[Item], running: _Running) -> dict[str, object]:
    """Return how a job has ended, from how its items have."""
    failed = [item for item in items if item.state != JobState.SUCCEEDED]
    if not failed:
        return {"state": JobState.SUCCEEDED, "exit_status": 0}
    if running.ended_by:
        return {"state": JobState.LOST, "cause": running.ended_by}
    if running.stop.is_set():
        return {
            "state": JobState.CANCELLED,
            "exit_status": failed[0].exit_status or 128 + signal.SIGTERM,
        }
    if running.plan.is_array:
        cause = f"{len(failed):,} of its {len(items):,} items failed"
        return {"state": JobState.FAILED, "exit_status": 1, "cause": cause}
    return {
        "state": JobState.FAILED,
        "exit_status": failed[0].exit_status,
        "cause": failed[0].cause,
    }


def _in_thread(work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    """A job's thread lasts as long as the job, so it must not take one of a pool's."""
    pool = ThreadPoolExecutor(1)
    future = asyncio.wrap_future(pool.submit(work, *arguments))
    pool.shutdown(wait=False)
    return future
