"""What the batch backend asks of a batch system."""

import getpass
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from daskstack.errors import ConfigError, DaskStackError
from daskstack.system import processes
from daskstack.system.diagnostics import logger
from daskstack.targets.common.errors import QuotaError, UnavailableError

COMMAND_SECONDS = 120

# These would overrule a script's header, or hide a job from us so that it passed for gone.
_STEERING = ("SBATCH_", "SQUEUE_", "SCANCEL_", "SINFO_", "PBS_DPREFIX")


@dataclass(frozen=True)
class QueueEntry:
    """Describes one job in the queue."""

    id: str
    name: str
    waiting: str  # The queue's reason, or "" once it runs.
    minutes: int | None = None  # The time limit that it really has.
    is_suspended: bool = False


@dataclass(frozen=True)
class Request:
    """What one job asks for."""

    queue: str | None
    account: str | None
    minutes: int | None
    cpu: int
    memory: int
    gpus: int


class System(ABC):
    """Runs one batch system's commands, and parses what they print."""

    title: str
    prefix: str  # What starts each line of a script's header.
    quota_pattern: str  # Matches a reason or refusal that ending one of the user's jobs would lift.
    down_pattern: str  # Matches what a command says when the server is down.
    kill_delay: str  # The site's setting for the time between SIGTERM and SIGKILL.
    options: ClassVar[dict[str, str]]  # Patterns for the directives that set what these keys do.
    shows_environment = False  # Other users can read the variables that a job is submitted with.

    @abstractmethod
    def site(self) -> str:
        """Return the name of this installation."""

    @abstractmethod
    def longest(self, queue: str | None, place: str) -> int | None:
        """Return the minutes that a job may run in a queue, or in the default one."""

    @abstractmethod
    def directives(self, request: Request) -> list[str | None]:
        """Return the header's lines without their prefix. Any that is None is left out."""

    @abstractmethod
    def submit(self, script: str, name: str, output: Path, start_within: int | None) -> str:
        """Returns the reply. `start_within` is in seconds, for systems that can keep to it."""

    @abstractmethod
    def ids_in(self, reply: str) -> list[str]:
        """Return all that looks like a job's id. A site's wrapper may print other numbers too."""

    @abstractmethod
    def jobs(self, place: str = "") -> list[QueueEntry]:
        """Return the user's jobs that have not finished, here or on another cluster of the site."""

    @abstractmethod
    def ending(self, id: str) -> str | None:
        """Return why a job ended, if the system still knows."""

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> None:
        """Cancel jobs. It is not an error if one is already gone."""

    def try_out(self, script: str) -> bool:
        """Have the script checked without submitting it. Returns whether the system can do that."""
        return False

    def places(self, script: str) -> set[str]:
        """Return the other clusters to which a script's header may send its job."""
        return set()

    def place_of(self, id: str) -> str:
        """Return the other cluster that has a job, if its id tells."""
        return ""

    def from_shell(self, header: Sequence[str]) -> dict[str, str | None]:
        """Return the shell's defaults for jobs, as directives where the header has room."""
        return {}

    def default_queue(self) -> str | None:
        """Return the queue that the shell names, if it does."""
        return None

    def sets(self, directive: str, key: str) -> bool:
        return bool(re.search(rf"(^|\s)({self.options[key]})", directive))

    @property
    def user(self) -> str:
        return getpass.getuser()

    def is_hopeless(self, reason: str) -> bool:
        """Return whether a job waits for something that the site does not have."""
        return False

    def is_quota(self, reason: str) -> bool:
        return bool(re.search(self.quota_pattern, reason))

    def run(self, *command: str, stdin: str = "", unless: str | None = None) -> str:
        """Return a command's output. A failure is ignored if all its lines match `unless`."""
        environment = {
            k: v for k, v in processes.inherited().items() if not k.startswith(_STEERING)
        }
        logger.debug("Running %s", shlex.join(command))
        try:
            result = subprocess.run(
                command,
                input=stdin,
                capture_output=True,
                encoding="utf-8",  # The script is the same bytes in any locale.
                errors="replace",
                env=environment,
                timeout=COMMAND_SECONDS,
            )
        except FileNotFoundError:
            raise ConfigError(
                f"{command[0]} is not on PATH. Run this on one of {self.title}'s login nodes."
            ) from None
        except subprocess.TimeoutExpired:
            raise UnavailableError(
                f"{command[0]} gave no answer in {COMMAND_SECONDS}s. Is {self.title} up?"
            ) from None
        if result.returncode:
            complaint = (result.stderr or result.stdout).strip().splitlines() or [""]
            said = " ".join(" ".join(complaint).split())
            logger.debug("%s exited with %s: %s", command[0], result.returncode, result.stderr)
            if not unless or not all(re.search(unless, line) for line in complaint):
                if re.search(self.down_pattern, said):
                    raise UnavailableError(f"{self.title} does not answer {command[0]}: {said}")
                if "Unknown resource: ngpus" in said:
                    said += ". This site counts no GPUs by that name. Ask which resource it uses."
                kind = QuotaError if self.is_quota(said) else DaskStackError
                raise kind(f"{self.title} refused {command[0]}: {said}")
        return result.stdout

    def find(self, pattern: str, output: str, what: str) -> str:
        if match := re.search(pattern, output, re.MULTILINE):
            return match[1]
        raise DaskStackError(f"Cannot find {what} in what {self.title} said: {output.strip()!r}")


def minutes_in(clock: str) -> int:
    """Convert `[DAYS-][HOURS:]MINUTES:SECONDS` to minutes, rounded down."""
    days, _, rest = clock.rpartition("-")
    hours, minutes, _ = ["0", *rest.split(":")][-3:]
    return (int(days or 0) * 24 + int(hours)) * 60 + int(minutes)


def clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
