"""Writes a job's script, and works out how long the job may run."""

import math
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import msgspec

from daskstack.model import labels
from daskstack.model.events import describe_duration
from daskstack.model.machines import Template, spread
from daskstack.targets.batch.system import System

LATEST_DRAIN = 0.75  # A worker asks for a replacement after at most this part of its walltime.
STAGGER = 0.2  # Workers ask up to this much earlier, so that they do not all leave at once.
HANDOVER_SECONDS = 30  # The least time in which a replacement can start and take the data.
LONGEST_MARGIN_SECONDS = 60

_SHELLS_OWN = re.compile(
    rf"_|PWD|OLDPWD|SHLVL|E?UID|PPID|(SHELL|BASH)OPTS|{labels.JOB_STARTED_VARIABLE}"
)
_JOBS_OWN = re.compile(r"_*(PBS|LS[BF]?)_\w+|TMPDIR|HOSTNAME|NCPUS|CUDA_VISIBLE_DEVICES")

# `cat` keeps the job alive until the node's watchdog has removed its scratch folder.
_BODY = """\
exec >>{log} 2>&1
export {started_variable}=$(date +%s)
: >{started}
record_status() {{ echo $? >{exited}; }}
trap record_status EXIT
{prologue}
trap : INT TERM USR2
cd {directory} || cd
export PYTHONUNBUFFERED=1
{launcher}{python} -P -m daskstack.node {config} 2>&1 | (trap '' INT TERM USR2; cat)
exit "${{PIPESTATUS[0]}}"
"""


class JobSettings(msgspec.Struct):
    """The batch settings in a machine's template."""

    queue: str | None = None
    scheduler_queue: str | None = None
    account: str | None = None
    walltime: float | None = None
    interface: str | None = None
    job_extra_directives: tuple[str, ...] = ()
    job_directives_skip: tuple[str, ...] = ()
    job_script_prologue: tuple[str, ...] = ()
    job_launcher: str | None = None
    short_job_names: bool = False
    scheduler_port: int | None = None


def job_settings(template: Template) -> JobSettings:
    return msgspec.convert(template.hardware, JobSettings)


class Limit(Enum):
    WALLTIME = auto()
    QUEUE = auto()
    DEADLINE = auto()


@dataclass(frozen=True)
class Times:
    """The minutes that a job asks for, and the limit that decided them."""

    minutes: int | None
    limit: Limit | None

    def drain_and_exit(self, number: int) -> tuple[float, float] | None:
        """Return after how many seconds this job asks for a replacement, and must be gone."""
        if not self.minutes or self.limit is Limit.DEADLINE:
            return None
        seconds = self.minutes * 60
        end = seconds - min(seconds / 10, LONGEST_MARGIN_SECONDS)
        latest = min(seconds * LATEST_DRAIN, end - HANDOVER_SECONDS)
        return latest * (1 - spread(number) * STAGGER), end


def times(walltime: float | None, longest: int | None, deadline: float | None) -> Times:
    limits = {
        Limit.WALLTIME: walltime and math.ceil(walltime / 60),
        Limit.QUEUE: longest,
        # A minute more, so that the node ends itself and says why.
        Limit.DEADLINE: deadline and max(math.ceil((deadline - time.time()) / 60), 0) + 1,
    }
    options = [Times(int(minutes), limit) for limit, minutes in limits.items() if minutes]
    return min(options, key=lambda option: option.minutes or 0, default=Times(None, None))


def describe(title: str, template: Template, times: Times) -> str:
    assert times.minutes
    note = f"A {title}'s job asks for {describe_duration(times.minutes * 60)}"
    if times.limit is Limit.QUEUE:
        note += f", since queue {queue_of(template) or '(default)'} allows no more"
    if template.role == "worker" and (limits := times.drain_and_exit(0)):
        earliest, latest, end = map(describe_duration, (limits[0] * (1 - STAGGER), *limits))
        note += f". It is relieved after {earliest} to {latest}, and gone by {end}"
    return f"{note}."


def queue_of(template: Template) -> str | None:
    job = job_settings(template)
    return job.queue or job.scheduler_queue


def body(
    system: System, template: Template, stem: Path, log: Path, python: str, directory: str
) -> str:
    """Return the commands. They record the job's start and end beside `stem`, to save polling."""
    quoted = {
        "log": log,
        "started": f"{stem}.started",
        "exited": f"{stem}.exited",
        "config": f"{stem}.config",
        "python": python,
        "directory": directory,
    }
    job = job_settings(template)
    restore = [f". {shlex.quote(f'{stem}.env')} || exit"] if system.shows_environment else []
    return _BODY.format(
        started_variable=labels.JOB_STARTED_VARIABLE,
        prologue="\n".join([*restore, *job.job_script_prologue]),
        launcher=f"{job.job_launcher} " if job.job_launcher else "",
        **{name: shlex.quote(str(value)) for name, value in quoted.items()},
    )


def exports(environment: Mapping[str, str]) -> str:
    """Return the shell lines that give a job these variables, and functions such as `module`."""
    lines = []
    for name, value in environment.items():
        if function := re.fullmatch(r"BASH_FUNC_([\w.:-]+)(%%|\(\))", name):
            lines.append(f"eval {shlex.quote(function[1] + value)} && export -f {function[1]}")
        elif re.fullmatch(r"(?!\d)\w+", name, re.ASCII) and not _SHELLS_OWN.fullmatch(name):
            unless_set = f'[ "${{{name}+set}}" ] || ' if _JOBS_OWN.fullmatch(name) else ""
            lines.append(f"{unless_set}export {name}={shlex.quote(value)}")
    return "\n".join([*lines, "true\n"])
