"""A cluster's jobs, as its folder and the queue have them."""

import math
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from msgspec.structs import replace

from daskstack.errors import DaskStackError
from daskstack.model import events, labels
from daskstack.model.cluster import Identity
from daskstack.model.codec import Message, dumps, loads
from daskstack.model.machines import SCHEDULER, SUSPENDED, Machine, State, Template
from daskstack.system import paths
from daskstack.targets.batch import names
from daskstack.targets.batch.script import Limit, Times, job_settings
from daskstack.targets.batch.system import QueueEntry, System

# One listing serves the whole cluster. Jobs tell of their own start and end, so it can be rare.
POLL_SECONDS = 30
POLL_SECONDS_WHILE_QUEUED = 10
UNIQUE_ID_SECONDS = 86400

_ENDING = re.compile("CANCELLED|TERM_|PBS:|oom")


class JobRecord(Message, frozen=True):
    """Records a submitted job in the cluster's folder."""

    id: str
    generation: str
    time: float
    minutes: int | None = None  # What our line of the header asked for.


class Jobs:
    """Lists one cluster's jobs as machines, from its folder and an occasional look at the queue."""

    def __init__(self, system: System, identity: Identity) -> None:
        self.system, self.identity = system, identity
        self.folder = Path(identity.folder, "jobs")
        self._submissions: dict[Path, JobRecord] = {}
        self._queue: dict[str, QueueEntry] = {}  # By id, and by name.
        self._endings: dict[str, str | None] = {}
        self._polled = self._listed = -math.inf

    def submit(self, machine: str, text: str, template: Template, within: int | None) -> str:
        """Submit a script, and return its job's id."""
        name = names.of_job(self.identity, machine, job_settings(template).short_job_names)
        self._remember(self.system.places(text))  # First, so that a destroy looks there too.
        reply = self.system.submit(text, name, self.folder / f"{machine}.out", within)
        ids = self.system.ids_in(reply)
        self._remember(set(map(self.system.place_of, ids)))
        if len(ids) != 1 or len(reply.strip().splitlines()) > 1:  # A site's wrapper has spoken.
            known = {self._submission(record).id for record in self.folder.glob("*.job")}
            listed = [job.id for job in self.listed() if job.name == name and job.id not in known]
            ids = [id for id in ids if id in listed] or listed
        if not ids:
            raise DaskStackError(f"{self.system.title} has no job {name}, and said: {reply!r}")
        return ids[-1]

    def record(self, machine: str, id: str, generation: str, minutes: int | None) -> None:
        submission = JobRecord(id, generation, time.time(), minutes)
        paths.write_private(self.folder / f"{machine}.job", dumps(submission))

    def forget(self, machine: str) -> None:
        """Delete a job's files. Among them is its config, which holds its key and is its lease."""
        for suffix in ("config", "env", "job", "started", "exited", "walltime"):
            (self.folder / f"{machine}.{suffix}").unlink(missing_ok=True)
        self._submissions.pop(self.folder / f"{machine}.job", None)
        self._endings.pop(machine, None)

    def listed(self) -> list[QueueEntry]:
        return everywhere(self.system, [self.folder])

    def _remember(self, places: set[str]) -> None:
        for place in filter(None, places):
            (self.folder / f"{quote(place, safe='')}.place").touch()

    def machines(self) -> list[Machine]:
        files = set(self.folder.glob("*"))
        records = {path for path in files if path.suffix == ".job"}
        waiting = any(
            path.with_suffix(".started") not in files or self._is_news(path) for path in records
        )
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

    def _is_news(self, record: Path) -> bool:
        """Return whether a job was submitted since the last listing, which tells its real limit."""
        return record not in self._submissions or self._submissions[record].time > self._listed

    def _poll(self) -> None:
        began = time.time()
        self._queue = {key: job for job in self.listed() for key in (job.id, job.name)}
        self._listed = began

    def _submission(self, record: Path) -> JobRecord:
        # A new scheduler reuses its record.
        if record not in self._submissions or record.stem == SCHEDULER:
            self._submissions[record] = loads(record.read_bytes(), JobRecord)
        return self._submissions[record]

    def _machine(self, record: Path, files: set[Path]) -> Machine:
        submission = self._submission(record)
        by_name = self._queue.get(names.of_job(self.identity, record.stem))
        if job := by_name or self._queue.get(submission.id):
            self._correct_walltime(record, job, submission, files)
        exited = record.with_suffix(".exited")
        if exited in files and (status := exited.read_text().strip()):
            state, cause = State.EXITED, events.describe_shell_status(int(status))
        elif not job and submission.time < self._listed:
            state, cause = State.EXITED, self._ending(record, submission.id)
        elif record.with_suffix(".started") in files or (job and not job.waiting):
            state, cause = State.RUNNING, SUSPENDED if job and job.is_suspended else ""
        elif job and self.system.is_hopeless(job.waiting):
            state, cause = State.EXITED, job.waiting
        else:
            state, cause = State.QUEUED, job.waiting if job else "just submitted"
        marks = {labels.MACHINE: record.stem, labels.GENERATION: submission.generation}
        machine = labels.machine_from(marks, submission.id, state, cause)
        return replace(machine, over_quota=state == State.QUEUED and self.system.is_quota(cause))

    def _correct_walltime(
        self, record: Path, job: QueueEntry, asked: JobRecord, files: set[Path]
    ) -> None:
        """Tell a worker of a limit that a directive or the site has put in place of ours."""
        note = record.with_suffix(".walltime")
        if job.minutes and job.minutes != asked.minutes and note not in files:
            times = Times(job.minutes, Limit.QUEUE).drain_and_exit(zlib.crc32(job.id.encode()))
            with suppress(OSError):
                paths.write_private(note, dumps(times))

    def _ending(self, record: Path, id: str) -> str:
        """Return what the batch system wrote when it ended the job, or else what it says now."""
        with suppress(OSError):
            lines = record.with_suffix(".out").read_text(errors="replace").splitlines()
            if said := [line.strip() for line in lines if _ENDING.search(line)]:
                return said[-1]
        if record.stem not in self._endings:
            self._endings[record.stem] = None
            with suppress(DaskStackError):
                self._endings[record.stem] = self.system.ending(id)
        system = self.system
        if record.with_suffix(".started").exists():
            guess = (
                f"its job left the queue with no exit status. Its host has failed, or "
                f"{system.title} has killed it, and waited only for the site's {system.kill_delay}"
            )
        else:
            guess = (
                f"its job left the {system.title} queue before it started. "
                "It may ask for more time or CPUs than the queue allows"
            )
        return self._endings[record.stem] or guess


def everywhere(system: System, folders: Iterable[Path]) -> list[QueueEntry]:
    """List the user's jobs here, and on the other clusters that these folders' jobs went to."""
    places = {unquote(file.stem) for folder in folders for file in folder.glob("*.place")}
    return [job for place in ["", *sorted(places)] for job in system.jobs(place)]


def recent_owners(folders: Iterable[Path]) -> Iterator[tuple[str, Identity]]:
    """Yield the ids of recorded jobs, with their clusters. An old id may be in use again."""
    for record in (record for folder in folders for record in folder.glob("*.job")):
        with suppress(OSError):
            submission = loads(record.read_bytes(), JobRecord)
            owner = record.parents[1] / names.OWNER_FILE
            if time.time() - submission.time < UNIQUE_ID_SECONDS:
                yield submission.id, loads(owner.read_bytes(), Identity)
