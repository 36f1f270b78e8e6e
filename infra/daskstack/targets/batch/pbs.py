"""The commands of PBS Professional and OpenPBS."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from daskstack.targets.batch.system import QueueEntry, Request, System, clock, minutes_in

_GONE = "Unknown Job Id|Job has finished"  # It ended since it was listed.


class Pbs(System):
    title = "PBS"
    prefix = "#PBS"
    quota_pattern = (
        r"(running job|running) limit|job limit reached|per-(user|group|project)|'s limit"
    )
    down_pattern = "cannot connect to server"
    kill_delay = "kill_delay"
    options: ClassVar = {"queue": "-q", "account": "-A", "walltime": r"(-l|\S*,)?walltime="}
    shows_environment = True

    def site(self) -> str:
        return self.find(r"^Server: (\S+)", self.run("qstat", "-B", "-f"), "its name")

    def longest(self, queue: str | None, place: str) -> int | None:
        server = self._records("qstat", "-B", "-f")[0]
        default, name = _limit(server, math.inf), queue or server.get("default_queue")
        minutes = self._limit_of(name, default, ()) if name else default
        return int(minutes) if minutes < math.inf else None

    def _limit_of(self, queue: str, default: float, passed: tuple[str, ...]) -> float:
        """Follow a routing queue, which drops a job in silence if no destination takes it."""
        record, passed = self._records("qstat", "-Q", "-f", queue)[0], (*passed, queue)
        onward = record.get("route_destinations", "").replace(",", " ").split()
        limits = [self._limit_of(name, default, passed) for name in onward if name not in passed]
        return min(_limit(record, math.inf), max(limits)) if limits else _limit(record, default)

    def directives(self, request: Request) -> list[str | None]:
        account = request.account or os.environ.get("PBS_ACCOUNT")
        chunk = f"select=1:ncpus={request.cpu}:mem={math.ceil(request.memory / 2**20)}mb"
        return [
            "-N daskstack",
            request.queue and f"-q {request.queue}",
            account and f"-A {account}",
            f"-l {chunk}:ngpus={request.gpus}" if request.gpus else f"-l {chunk}",
            f"-l walltime={clock(request.minutes)}:00" if request.minutes else None,
        ]

    def submit(self, script: str, name: str, output: Path, start_within: int | None) -> str:
        options = ["-r", "n", "-N", name, "-j", "oe", "-o", str(output)]
        return self.run("qsub", *options, stdin=script)

    def ids_in(self, reply: str) -> list[str]:
        return re.findall(r"^(\d+(?:\.\S+)?)\s*$", reply, re.MULTILINE)

    def places(self, script: str) -> set[str]:
        return set(re.findall(r"^#PBS(?: .*)? -q ?[^\s@]*@(\S+)", script, re.MULTILINE))

    def jobs(self, place: str = "") -> list[QueueEntry]:
        there = ["-q", f"@{place}"] if place else []
        if not (ids := self.run("qselect", "-u", self.user, *there).split()):
            return []
        return [
            QueueEntry(
                job["id"],
                job["Job_Name"],
                job.get("comment", "queued") if job["job_state"] in "QHWT" else "",
                minutes_in(limit) if (limit := job.get("Resource_List.walltime")) else None,
                job["job_state"] in "SU",
            )
            for job in self._records("qstat", "-f", *ids, unless=_GONE)
            if job["job_state"] not in "FCX"
        ]

    def ending(self, id: str) -> str | None:
        jobs = self._records("qstat", "-x", "-f", id)  # This fails where no history is kept.
        return f"PBS says {jobs[0]['comment']}" if jobs and "comment" in jobs[0] else None

    def is_hopeless(self, reason: str) -> bool:
        return reason.startswith("Can Never Run")

    def cancel(self, ids: Sequence[str]) -> None:
        self.run("qdel", *ids, unless=f"{_GONE}|invalid for state of job")  # It is exiting.

    def _records(self, *command: str, unless: str | None = None) -> list[dict[str, str]]:
        """Parse `qstat -f`, which folds long lines. A job's variables can break its JSON form."""
        text = self.run(*command, unless=unless).replace("\n\t", "")
        parts = re.split(r"^(?:Job Id|Queue|Server): (\S+)$", text, flags=re.MULTILINE)
        return [
            dict(re.findall(r"^ +(\S+) = (.*)$", body, re.MULTILINE)) | {"id": id}
            for id, body in zip(parts[1::2], parts[2::2], strict=True)
        ]


def _limit(record: dict[str, str], default: float) -> float:
    return minutes_in(limit) if (limit := record.get("resources_max.walltime")) else default


SYSTEM = Pbs()
