"""Slurm's commands."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from daskstack.errors import ConfigError, DaskStackError
from daskstack.targets.batch.system import QueueEntry, Request, System, clock, minutes_in
from daskstack.targets.common.errors import QuotaError

# The variables that sites set as defaults, each with its option and the others that rule it out.
_FROM_SHELL = {
    "SBATCH_ACCOUNT": ("account", "-A"),
    "SBATCH_PARTITION": ("partition", "-p"),
    "SBATCH_QOS": ("qos", "-q"),
    "SBATCH_CONSTRAINT": ("constraint", "-C"),
    "SBATCH_CLUSTERS": ("clusters", "-M|--cluster"),
    "SBATCH_RESERVATION": ("reservation", ""),
    "SBATCH_WCKEY": ("wckey", ""),
    "SBATCH_NETWORK": ("network", ""),
    "SBATCH_EXPORT": ("export", ""),
    "SBATCH_GRES": ("gres", ""),
    "SBATCH_TIMELIMIT": ("time", "-t"),
    "SBATCH_MEM_PER_NODE": ("mem", ""),
    "SBATCH_MEM_PER_CPU": ("mem-per-cpu", "--mem"),
}


class Slurm(System):
    title = "Slurm"
    prefix = "#SBATCH"
    quota_pattern = r"\b(QOS|Assoc)(Grp|Max)(?!\w*(PerJob|PerNode|Minutes|Wall))"
    down_pattern = "Unable to contact slurm controller|Socket timed out"
    kill_delay = "KillWait"
    options: ClassVar = {
        "queue": r"-p|--partition\b",
        "account": r"-A|--account\b",
        "walltime": r"-t|--time[= ]",
    }

    def site(self) -> str:
        config = self.run("scontrol", "show", "config")
        return self.find(r"^ClusterName\s*=\s*(\S+)", config, "its name")

    def longest(self, queue: str | None, place: str) -> int | None:
        listing = self.run("sinfo", *_on(place), "--noheader", "--format=%P %l")
        rows = [row.split() for row in listing.splitlines()]
        limits = [
            minutes_in(limit)
            for name, limit in rows
            if (name.rstrip("*") in queue.split(",") if queue else name.endswith("*"))
            and ":" in limit
        ]
        return min(limits, default=None)

    def directives(self, request: Request) -> list[str | None]:
        unit, letter = (2**30, "G") if request.memory >= 2**30 else (2**20, "M")
        return [
            "-J daskstack",
            request.queue and f"-p {request.queue}",
            request.account and f"-A {request.account}",
            "-n 1",
            f"--cpus-per-task={request.cpu}",
            f"--mem={math.ceil(request.memory / unit)}{letter}",
            f"-t {clock(request.minutes)}:00" if request.minutes else None,
            f"--gres=gpu:{request.gpus}" if request.gpus else None,
        ]

    def submit(self, script: str, name: str, output: Path, start_within: int | None) -> str:
        options = ["--parsable", "--no-requeue", f"--job-name={name}"]
        options += [f"--output={str(output).replace('%', '%%')}"]
        if start_within:  # Slurm drops a pending job that could no longer end by then.
            options += [f"--deadline=now+{start_within}"]
        return self.run("sbatch", *options, stdin=script)

    def ids_in(self, reply: str) -> list[str]:
        pattern = r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$"
        found = re.findall(pattern, reply, re.MULTILINE)
        return [
            _id(number, place if place and place != self.site() else "") for number, place in found
        ]

    def places(self, script: str) -> set[str]:
        named = re.findall(r"^#SBATCH(?: .*)? (?:-M ?|--clusters?[= ])(\S+)", script, re.MULTILINE)
        places = {place.strip("\"'") for names in named for place in names.split(",")}
        if "all" in places:
            raise ConfigError("Jobs cannot be followed to --clusters=all. Name the clusters.")
        return places and places - {self.site()}

    def place_of(self, id: str) -> str:
        return id.partition(";")[2]

    def from_shell(self, header: Sequence[str]) -> dict[str, str | None]:
        found = {name: None for name in sorted(os.environ) if name.startswith("SBATCH_")}
        taken = " ".join(["", *header])
        return found | {
            name: f"--{option}={shlex.quote(value)}"
            for name, (option, rivals) in _FROM_SHELL.items()
            if (value := " ".join(os.environ.get(name, "").split()))
            and not re.search(rf" (--{option}\b|{rivals or '$^'})", taken)
        }

    def default_queue(self) -> str | None:
        return os.environ.get("SBATCH_PARTITION")

    def try_out(self, script: str) -> bool:
        try:
            self.run("sbatch", "--test-only", stdin=script)
        except DaskStackError as error:
            # It also fails if the job could not start now, which is no reason to refuse it.
            busy = re.search("not available now|[Nn]ode not available", str(error))
            if "node configuration is not available" in str(error):
                error.args = (f"{error}. Slurm also says this while all such nodes are drained.",)
            if not busy and not isinstance(error, QuotaError):
                raise
        return True

    def jobs(self, place: str = "") -> list[QueueEntry]:
        options = ["--noheader", "--all", f"--user={self.user}", "--format=%i|%T|%r|%l|%j"]
        listing = self.run("squeue", *_on(place), *options)
        rows = (row.split("|", 4) for row in listing.splitlines() if row.count("|") >= 4)
        return [
            QueueEntry(
                _id(number, place),
                name,
                _waits_for(state, reason),
                _limit(limit),
                state == "SUSPENDED",
            )
            for number, state, reason, limit, name in rows
        ]

    def ending(self, id: str) -> str | None:
        number, _, place = id.partition(";")
        options = ["--noheader", "--states=all", f"--jobs={number}", "--format=%T"]
        states = self.run("squeue", *_on(place), *options).split()
        return f"Slurm says {states[-1]}" if states else None

    def cancel(self, ids: Sequence[str]) -> None:
        for place in set(map(self.place_of, ids)):
            numbers = [id.partition(";")[0] for id in ids if self.place_of(id) == place]
            self.run("scancel", "--quiet", *_on(place), *numbers, unless="job")


def _id(number: str, place: str) -> str:
    """Write an id as `sbatch --parsable` does. Each cluster counts its own jobs."""
    return f"{number};{place}" if place else number


def _on(place: str) -> list[str]:
    return [f"--clusters={place}"] if place else []


def _limit(text: str) -> int | None:
    return minutes_in(text) if ":" in text else None


def _waits_for(state: str, reason: str) -> str:
    if state != "PENDING":
        return ""
    return "just submitted" if reason == "None" else reason  # Slurm has yet to look at it.


SYSTEM = Slurm()
