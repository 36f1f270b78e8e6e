"""Machines: what they are made from, and how a target lists them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum, auto
from typing import Any, Literal, NamedTuple

from daskstack.model.cluster import (
    DEFAULT_POOL,
    Endpoint,
    Identity,
    Keys,
    Policy,
    Runtime,
)
from daskstack.model.codec import Message
from daskstack.model.workspace import Disk

SCHEDULER = "scheduler"  # The scheduler machine's name. Workers are `worker-` and a random suffix.
KEEPER = "keeper"  # The keeper is not a machine, but has a log and a label by this name.
LEAST_FREE_BYTES = 64 * 2**20  # A disk with less counts as full.
SHUTDOWN_SECONDS = 25  # How long a node has when its host shuts down. Google allows 30.
SUSPENDED = "the batch system has suspended its job"  # The `cause` of such a running machine.

Role = Literal["scheduler", "worker"]
ROLES: tuple[Role, Role] = ("scheduler", "worker")
IDENTITIES = (*ROLES, "deadline")  # On a cloud, each of these has its own identity.


class State(StrEnum):
    """A machine's state. Targets list the first four, and the scheduler adds the others."""

    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    EXITED = auto()
    DRAINING = auto()
    RELEASED = auto()


class Sizing(Message, frozen=True):
    """Gives the size of one worker machine."""

    processes: int = 1
    threads: int | None = None
    cpu: int | None = None
    memory: int | None = None
    gpus: int = 0
    share: float = 1  # Its share of the host, without `cpu` or `memory`.
    resources: dict[str, float] = {}  # noqa: RUF012  Dask's resources, of each worker.


class Template(Message, frozen=True):
    """Describes how a machine is made. It holds secrets, and changing it replaces the machine."""

    role: Role
    keys: Keys
    image: str | None
    environ: dict[str, str]
    dask_config: dict[str, Any]
    tags: dict[str, str]
    local_directory: str | None
    sizing: Sizing
    hardware: dict[str, Any] = {}  # noqa: RUF012  The target's own settings.


class NodeConfig(Message, frozen=True):
    """Holds everything that a machine is told when it starts."""

    identity: Identity
    machine: str
    template: Template
    policy: Policy
    scheduler: Endpoint  # As nodes dial it.
    listen: str | None  # None: whichever address leads to the scheduler.
    versions: dict[str, str]  # The machine refuses to start with others.
    notice_seconds: float | None = None  # How long it has after a preemption notice.
    interface: str | None = None  # It wins over `listen`.
    lease: str | None = None  # The machine exits when this file is gone.
    # When in its job to ask for a replacement, and when to be gone.
    walltime: tuple[float, float] | None = None
    started: float | None = None  # When a cloud began to bill the scheduler's machine.
    spent: float = 0  # What the cluster cost under the schedulers that this one replaces.
    log: str | None = None  # The file that is its log, whose size it must then cap.
    sif: str | None = None  # The Apptainer image that the node runs in.
    sizing: Sizing | None = None  # It wins over the template's, where each host has its own.
    disk: Disk = Disk()
    store: str = ""  # The folder or the bucket in which a scheduler keeps its records.
    generation: str = ""  # On a cloud, only a machine that was launched with this one takes it.


class KeeperConfig(Message, frozen=True):
    """Holds everything that a keeper is told when it starts."""

    identity: Identity
    templates: dict[str, Template]  # By pool.
    policy: Policy
    runtime: Runtime
    lease: str | None = None
    host: str = ""  # Where each host has a keeper, the name of this one's.
    first: dict[str, str] = {}  # noqa: RUF012  Then, the host of each machine that starts at once.


class Machine(Message, frozen=True):
    """Describes one machine in a target's listing."""

    id: str
    name: str
    role: Role
    state: State
    generation: str = ""
    cause: str = ""  # Why it exited, or is queued.
    over_quota: bool = False  # It was refused or queued for a limit that our own machines use up.
    type: str = ""  # Only a cloud knows these three.
    spot: bool | None = None
    started: float | None = None
    withdrawn: bool = False  # The target is stopping it, because we have asked for fewer.


class Group(NamedTuple):
    """Names the machines that share a template: a pool, or the on-demand part of one."""

    pool: str = DEFAULT_POOL
    fallback: bool = False

    @property
    def stem(self) -> str:
        """Return how the names of its machines begin."""
        stem = "worker" if self.pool == DEFAULT_POOL else f"{self.pool}-worker"
        return f"{stem}-od" if self.fallback else stem

    @property
    def suffix(self) -> str:
        """Return how the names of its resources end. The default pool's have no suffix."""
        suffix = "" if self.pool == DEFAULT_POOL else f"-{self.pool}"
        return f"{suffix}-fallback" if self.fallback else suffix


def scheduler_runs(machines: Iterable[Machine]) -> bool:
    return any(m.role == "scheduler" and m.state == State.RUNNING for m in machines)


def pool_of(machine: str) -> str:
    """Return a worker's pool. Outside the default pool, its name is `POOL-worker-SUFFIX`."""
    return machine.rpartition("-worker-")[0] or DEFAULT_POOL


def dasks_scratch(config: Mapping[str, Any], environment: Mapping[str, str]) -> str | None:
    """Return the scratch folder that Dask's own setting asks for, if it does."""
    found = config.get("temporary-directory") or config.get("temporary_directory")
    return str(found) if found else environment.get("DASK_TEMPORARY_DIRECTORY")


def spread(number: int) -> float:
    """Map 0, 1, 2, ... to fractions that are spread evenly, using the golden ratio."""
    return number * 0.618034 % 1
