"""LSF's commands."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from daskstack.targets.batch.system import QueueEntry, Request, System, clock

_COLUMNS = "jobid stat runtimelimit job_name pend_reason delimiter='|'"
_UNIT = r"^\s*LSF_UNIT_FOR_LIMITS\s*=\s*[\"']?([KMGTPEZ])"


class Lsf(System):
    title = "LSF"
    prefix = "#BSUB"
    quota_pattern = r"job slot limit"
    down_pattern = "LSF is down|LIM is down|daemon not responding"
    kill_delay = "JOB_TERMINATE_INTERVAL"
    options: ClassVar = {"queue": "-q", "account": "-P", "walltime": r"-W(?!e)"}
    shows_environment = True

    def site(self) -> str:
        return self.find(r"^My cluster name is (\S+)", self.run("lsid"), "its name")

    def longest(self, queue: str | None, place: str) -> int | None:
        for described in self.run("bqueues", "-l", *filter(None, [queue])).split("QUEUE: "):
            limits = re.findall(r"RUNLIMIT\s+([\d.]+) min", described)
            if limits and (queue or re.search("This is (one of )?the default queue", described)):
                return int(float(limits[-1]))  # A default limit comes before the maximum.
        return None

    def directives(self, request: Request) -> list[str | None]:
        return [
            "-J daskstack",
            request.queue and f"-q {request.queue}",
            request.account and f'-P "{request.account}"',
            f"-n {request.cpu}",
            '-R "span[hosts=1]"' if request.cpu > 1 else None,
            f"-M {_memory(request.memory)}",
            f"-W {clock(request.minutes)}" if request.minutes else None,
            f'-gpu "num={request.gpus}"' if request.gpus else None,
        ]

    def submit(self, script: str, name: str, output: Path, start_within: int | None) -> str:
        return self.run("bsub", "-env", "none", "-rn", "-J", name, "-o", str(output), stdin=script)

    def ids_in(self, reply: str) -> list[str]:
        return re.findall(r"^Job <(\d+)> is submitted", reply, re.MULTILINE)

    def jobs(self, place: str = "") -> list[QueueEntry]:
        listing = self.run("bjobs", "-noheader", "-o", _COLUMNS, unless=r"^No \w* ?job found")
        rows = (row.split("|", 4) for row in listing.splitlines() if row.count("|") >= 4)
        return [
            QueueEntry(
                id,
                name,
                why if state in ("PEND", "PSUSP") else "",
                _limit(limit),
                state in ("SSUSP", "USUSP"),
            )
            for id, state, limit, name, why in rows
            if state not in ("DONE", "EXIT")
        ]

    def ending(self, id: str) -> str | None:
        reason = self.run("bjobs", "-noheader", "-o", "exit_reason", id).strip(" \n-")
        return f"LSF says {reason}" if reason else None

    def cancel(self, ids: Sequence[str]) -> None:
        self.run("bkill", *ids, unless="Job <")


def _limit(text: str) -> int | None:
    return int(match[0]) if (match := re.match(r"\d+", text)) else None


def _memory(size: int) -> str:
    """Write a size for `-M`, in the unit that lsf.conf names. LSF 10 also takes MB."""
    folder = os.environ.get("LSF_ENVDIR", os.environ.get("LSF_CONFDIR", "/etc"))
    with suppress(OSError):
        config = Path(folder, "lsf.conf").read_text(errors="replace").upper()
        if units := re.findall(_UNIT, config, re.MULTILINE):
            return str(math.ceil(size / 1000 ** (1 + "KMGTPEZ".index(units[-1]))))
    return f"{math.ceil(size / 10**6)}MB"


SYSTEM = Lsf()
