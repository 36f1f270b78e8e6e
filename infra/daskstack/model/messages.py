"""What machines, pools and clients exchange with the scheduler."""

from daskstack.model.cluster import DEFAULT_POOL, Policy
from daskstack.model.codec import Message
from daskstack.model.costs import Spending
from daskstack.model.machines import Machine, pool_of
from daskstack.model.work import Job


class Listing(Message, frozen=True):
    """One pool's machines, as the target lists them."""

    generation: str  # Names the template. Workers made from another are drained and replaced.
    machines: list[Machine]
    pool: str = DEFAULT_POOL


class Orders(Message, frozen=True):
    """The scheduler's answer to a listing of the pool."""

    size: int
    release: list[str]  # Machines to remove, dead or alive.
    policy: Policy
    retired: tuple[str, ...] = ()  # Pools that have been removed, and still have machines.


Notes = dict[str, str]


class Board(Message, frozen=True):
    """Holds notes that keepers on several hosts leave for each other, since they open no port."""

    policy: Policy
    notes: dict[str, tuple[str, float]]  # Each with its age.


class Event(Message, frozen=True):
    """Records something that happened to a machine."""

    time: float
    kind: str
    machine: str
    message: str
    job: Job | None = None
    spending: Spending | None = None


class Heartbeat(Message, frozen=True):
    """Tells the scheduler that a worker machine is alive, and whether it must leave."""

    machine: str
    events: list[Event]
    leaving: str  # Why it must go, if it must.
    grace: float  # How many seconds it has left.


class HeartbeatReply(Message, frozen=True):
    """Tells a worker machine whether it may exit, and gives it the current policy."""

    released: bool
    policy: Policy
    machines: int = 0  # How many are staying, in all pools.


class Usage(Message, frozen=True):
    """Says what a cluster's workers are doing."""

    tasks: dict[str, int]  # By Dask's name for their state.
    memory: int
    memory_limit: int
    connections: int  # How many clients have ever connected.


class PoolReport(Message, frozen=True):
    """The scheduler's view of one pool."""

    generation: str
    outdated: int  # Its machines that were made from an earlier template.
    machine_size: tuple[int, int] | None  # The threads and memory of its newest machine.


class Report(Message, frozen=True):
    """The scheduler's view of its cluster."""

    versions: dict[str, str]
    started: bool  # It has been ready at least once.
    ready: bool  # The workers asked for have joined and computed together.
    problem: str  # Why it will not become ready.
    pool_answers: bool
    policy: Policy
    machines: dict[str, str]
    events: list[Event]
    queued: list[str] = []  # noqa: RUF012  The batch system's reason for each that waits.
    jobs: tuple[Job, ...] = ()
    usage: Usage | None = None
    pools: dict[str, PoolReport] = {}  # noqa: RUF012
    spending: Spending | None = None
    is_about_to_end: bool = False  # It has no owner, and nothing is using it.

    def count(self, state: str, pool: str | None = None) -> int:
        states = (its for name, its in self.machines.items() if pool in (None, pool_of(name)))
        return list(states).count(state)
