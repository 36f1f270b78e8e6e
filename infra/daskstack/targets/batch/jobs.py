"""A cluster's jobs, as its folder and the queue have them."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from daskstack.model import events, labels
from daskstack.model.cluster import Identity
from daskstack.model.codec import Message, dumps, loads
from daskstack.model.machines import Machine, State
from daskstack.system import paths
from daskstack.targets.batch.system import Job, System

# One listing serves the whole cluster. Jobs tell of their own start and end, so it can be rare.
POLL_SECONDS = 30
POLL_SECONDS_WHILE_QUEUED = 10

_NAME = re.compile(
    r"dask\.([0-9a-f]{16})\.(\d+)\.(scheduler|(?:[a-z0-9-]+-)?worker-[0-9a-f]+)\.(.+)"
)
_ENDING = re.compile("CANCELLED|TERM_|PBS:|oom")


class Submission(Message, frozen=True):
    """Records a submitted job in the cluster's folder."""

    id: str
    generation: str
    time: float


def job_name(identity: Identity, machine: str) -> str:
    """Name a job after its cluster and machine, since a job cannot have labels."""
    return f"dask.{identity.cluster_id}.{identity.created:.0f}.{machine}.{identity.name}"


def owner_of(job: Job, target: str, scope: str, user: str) -> Identity | None:
    if not (match := _NAME.fullmatch(job.name)):
        return None
    folder = str(paths.cluster_folder(match[1]))
    return Identity(match[1], match[4], target, scope, user, float(match[2]), folder)


class Jobs:
    """Lists one cluster's jobs as machines, from its folder and an occasional look at the queue."""

    def __init__(self, system: System, identity: Identity) -> None:
        self.system, self.identity = system, identity
        self.folder = Path(identity.folder, "jobs")
        self._submissions: dict[Path, Submission] = {}
        self._queue: dict[str, Job] = {}
        self._polled = self._listed = -math.inf

    def record(self, machine: str, id: str, generation: str) -> None:
        submission = Submission(id, generation, time.time())
        paths.write_private(self.folder / f"{machine}.job", dumps(submission))

    def forget(self, machine: str) -> None:
        """Delete a job's files. Among them is its config, which holds its key and is its lease."""
        for suffix in ("config", "job", "started", "exited"):
            (self.folder / f"{machine}.{suffix}").unlink(missing_ok=True)
        self._submissions.pop(self.folder / f"{machine}.job", None)

    def machines(self) -> list[Machine]:
        files = set(self.folder.glob("*"))
        records = {path for path in files if path.suffix == ".job"}
        waiting = any(path.with_suffix(".started") not in files for path in records)
        interval = POLL_SECONDS_WHILE_QUEUED if waiting else POLL_SECONDS
        if records and time.time() - self._polled > interval:
            self._polled = time.time()  # First, so that a queue that is down is not pressed.
            self._poll()
            files = set(self.folder.glob("*"))  # A job that ended meanwhile has said how.
        found = []
        for path in sorted(records):
            with suppress(FileNotFoundError):
                found.append(self._machine(path, files))
        return found

    def _poll(self) -> None:
        began = time.time()
        self._queue = {job.name: job for job in self.system.jobs()}
        self._listed = began

    def _machine(self, record: Path, files: set[Path]) -> Machine:
        if (
            record not in self._submissions or record.stem == "scheduler"
        ):  # A new scheduler reuses it.
            self._submissions[record] = loads(record.read_bytes(), Submission)
        submission = self._submissions[record]
        job = self._queue.get(job_name(self.identity, record.stem))
        exited = record.with_suffix(".exited")
        if exited in files and (status := exited.read_text().strip()):
            state, cause = State.EXITED, events.describe_shell_status(int(status))
        elif not job and submission.time < self._listed:
            state, cause = State.EXITED, self._cause_in(record.with_suffix(".out"))
        elif record.with_suffix(".started") in files or (job and not job.waiting):
            state, cause = State.RUNNING, ""
        else:
            state, cause = State.QUEUED, job.waiting if job else "just submitted"
        marks = {labels.MACHINE: record.stem, labels.GENERATION: submission.generation}
        machine = labels.machine_from(marks, submission.id, state, cause)
        return replace(machine, over_quota=state == State.QUEUED and self.system.is_quota(cause))

    def _cause_in(self, output: Path) -> str:
        """Return what the batch system wrote when it ended the job."""
        with suppress(OSError):
            lines = output.read_text(errors="replace").splitlines()
            if said := [line.strip() for line in lines if _ENDING.search(line)]:
                return said[-1]
        return f"its job left the {self.system.title} queue"
