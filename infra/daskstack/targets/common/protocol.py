"""What the core asks of every target, and the capabilities that a target may add."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import events, targets, versions
from daskstack.model.cluster import Identity, Manifest, Part, Place, Policy
from daskstack.model.codec import Message, timestamp
from daskstack.model.costs import Spending
from daskstack.model.machines import SCHEDULER, Group, Machine
from daskstack.model.messages import Event
from daskstack.model.survey import Survey
from daskstack.records import archive
from daskstack.records.logged import LoggedRecords
from daskstack.records.store import SPENDING, Store

NO_CAPACITY_VARIABLE = "DASKSTACK_NO_CAPACITY"  # Tells the survey to move the scheduler.
# When a failed update is undone by a new cluster, this has the old one's creation and spending.
CONTINUES_VARIABLE = "DASKSTACK_CONTINUES"

AnySpec = TypeVar("AnySpec")  # Each backend takes its own target's model.
# Each call yields what a log has gained since the last. It is told whether it is the last call.
LogReader = Callable[[bool], Iterator[bytes]]


class Resource(Message, frozen=True):
    """Anything on a target that carries a cluster's labels."""

    identity: Identity
    kind: str
    id: str
    running: bool = False
    deadline: float | None = None  # As labelled at its launch. It may have been moved since.

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class Leftover(NamedTuple):
    """Something that another tool has left on a target."""

    kind: str
    id: str
    created: float | None


class Setback(Enum):
    """A failure of the engine that another try may overcome."""

    NO_CAPACITY = "there is no capacity for the scheduler, so another zone or type is tried"
    HELD = "the cloud is verifying this new account, which mostly takes minutes, so this waits"
    NOT_YET = "something that was just created is not ready, so this is tried again"


class Findings(NamedTuple):
    """What a target has learnt by checking a cluster's settings."""

    checks: Sequence[str] = ()
    notes: Sequence[str] = ()  # What `up` tells the user, besides that the cluster is ready.
    scripts: Mapping[str, str] = {}  # What a batch system would be given, by kind of job.
    survey: Survey | None = None


class Registry(ABC):
    """The registry of its own from which a target's machines pull images."""

    @abstractmethod
    def account(self) -> str:
        """Return the account that the credentials act on, as resource names spell it."""

    @abstractmethod
    def repository(self) -> str | None:
        """Return the repository of images that the account's clusters share, if it exists."""

    @abstractmethod
    def future_repository(self) -> str:
        """Return the name that this repository will have once it is created."""

    @abstractmethod
    def login(self, registry: str) -> tuple[str, str] | None:
        """Return a user and password, if this host is one of the target's own registries."""


class Courier(ABC):
    """Takes an environment to machines that run no container. It stands where an image would."""

    @abstractmethod
    def build(self, spec: Any, fresh: bool) -> str:
        """Return a pinned reference to what an image for these settings would hold."""

    @abstractmethod
    def deliver(self, spec: Any, settings: dict[str, Any], live: Identity | None) -> list[str]:
        """Put it in place, and run the checks that need it there. Returns notes for the user."""


class Sharing(ABC):
    """The network and the identity that a target's clusters can share."""

    @abstractmethod
    def parts(self, spec: Any) -> dict[Part, bool]:
        """Return each part that these settings share, and whether it exists."""

    @abstractmethod
    def possible_users(self, part: Part) -> list[str]:
        """Return the names of the clusters here that have no such part of their own."""

    @abstractmethod
    def running(self) -> list[str]:
        """Return the names of the clusters here that have machines."""

    def require_unused(self, part: Part) -> None:
        """Refuse to destroy a part. Its clusters would lose their routes, or their deadline."""
        if users := self.possible_users(part):
            raise ConfigError(
                f"This stack is the shared {part}, and these clusters have no {part} of their "
                f"own: {', '.join(users)}. Destroy them first."
            )


class Backend(ABC):
    """Lists, reads and deletes what clusters have on one target.

    Failures are DaskStackErrors. A listing that fails must raise, and never return nothing.
    """

    def __init__(self, place: Place) -> None:
        self.place = place

    @property
    def registry(self) -> Registry | None:
        return None

    @property
    def courier(self) -> Courier | None:
        return None

    @property
    def sharing(self) -> Sharing | None:
        return None

    def preloading(self, policy: Policy) -> AbstractContextManager[dict[str, str]]:
        """Load what nodes need, beside the engine that creates them. Yields its variables."""
        return nullcontext({})

    @abstractmethod
    def scope(self) -> str:
        """Name the account, engine or host that this backend acts on."""

    @abstractmethod
    def _inspect(self, image: str | None, architecture: str) -> tuple[str | None, Manifest]: ...

    @abstractmethod
    def machines(self, identity: Identity) -> list[Machine]: ...

    @abstractmethod
    def _logged(self, identity: Identity) -> Iterable[str]:
        """Return the names of the machines that have a log, dead or alive."""

    @abstractmethod
    def open_log(self, identity: Identity, name: str, tail: int | None = None) -> LogReader:
        """Open a machine's log, dead or alive. With `tail`, older lines may be skipped."""

    @abstractmethod
    def store(self, identity: Identity) -> Store:
        """Return the store of a cluster's records. It may not exist."""

    @abstractmethod
    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        """List by label what one cluster has, or what all have."""

    @abstractmethod
    def deadline(self, identity: Identity, resources: Sequence[Resource]) -> float | None:
        """Return the deadline now in force, or None if there is none or it is unknown."""

    @abstractmethod
    def sweep(self, identity: Identity) -> None:
        """Delete all that carries the cluster's id, or raise LeakError naming what is left.

        Its records go last, after `save_records`.
        """

    def inspect(self, image: str | None, architecture: str) -> tuple[str | None, Manifest]:
        """Return the image that machines start from, if any, and the versions that they run."""
        reference, manifest = self._inspect(image, architecture)
        versions.require_our_nodes(image, manifest)
        return reference, manifest

    def log_names(self, identity: Identity) -> list[str]:
        return sorted({*self._logged(identity), *(m.name for m in self.machines(identity))})

    def log(self, identity: Identity, name: str) -> Iterator[bytes]:
        return self.open_log(identity, name)(True)

    def events(self, identity: Identity, name: str) -> Iterator[Event]:
        return events.in_log(self.log(identity, name))

    def is_busy(self, identity: Identity) -> bool:
        """Return whether the watchdog of a silent scheduler has just seen it computing."""
        with suppress(DaskStackError, OSError):
            told = events.in_log(self.open_log(identity, SCHEDULER, tail=100)(True))
            since = time.time() - 3 * events.BUSY_SECONDS
            return any(each.kind == events.EventKind.BUSY and each.time > since for each in told)
        return False

    def records(self, identity: Identity) -> Store:
        """Return the cluster's store, or where it has none, what its scheduler has logged."""
        if (store := self.store(identity)).exists():
            return store
        return LoggedRecords(self.open_log(identity, SCHEDULER))

    def save_records(self, identity: Identity) -> None:
        """Save them in DASKSTACK_HOME. The cluster's machines must be gone."""
        if (store := self.store(identity)).exists():
            archive.save(identity, store)
        elif not archive.find(identity):
            with suppress(DaskStackError):  # Its log may be gone, or not ours to read.
                archive.save(identity, self.records(identity))

    def spending(self, identity: Identity, required: bool = True) -> Spending | None:
        """Return the last count of the cluster's spending that its scheduler has recorded."""
        try:
            stored = self.store(identity).read(SPENDING, Spending)
            if stored and not stored.hourly:  # The scheduler wrote it as it ended.
                return stored
            inherited = Spending(time.time(), identity.spent) if identity.spent else None
            return events.last_spending(self.events(identity, SCHEDULER), stored) or inherited
        except DaskStackError:
            if required:
                raise
            return None

    def spent(self, identity: Identity) -> float:
        """Return what the cluster has cost under its earlier schedulers, if it has had any."""
        return logged.at(time.time()) if (logged := self.spending(identity)) else 0

    # A target overrides what follows only where it differs.

    def preflight(self, spec: Any, live: Identity | None, before: Survey | None) -> Findings:
        """Refuse what cannot work, and create nothing. `before` is the cluster's last survey."""
        return Findings()

    def complete(self, spec: AnySpec, survey: Survey | None) -> AnySpec:
        """Fill in the defaults that only the target knows."""
        return spec

    def architecture(self, spec: Any, survey: Survey | None) -> str:
        """Return the machines' architecture: amd64 or arm64."""
        return versions.this_environment().architecture

    def keeper_runs(self, identity: Identity) -> bool:
        """Return whether `up` has no keeper to start again."""
        return True

    def job_warning(self, identity: Identity) -> str | None:
        """Return what a user should know before a job runs on the scheduler's machine."""
        return None

    def check_new_deadline(self, policy: Policy) -> None:
        """Raise if a live cluster's deadline cannot be moved to this policy's."""
        if policy.deadline and policy.deadline < time.time():
            raise ConfigError(
                f"cluster_timeout counts from the cluster's creation, {timestamp(policy.created)}, "
                f"so the deadline would be in the past: {timestamp(policy.deadline)}. "
                "Give a longer one."
            )

    def pin(self, image: str) -> str:
        """Add to a tag the digest that it has now, so that every node runs the same bytes."""
        return image

    def keep_image(self, image: str, policy: Policy) -> None:
        """See that an image does not expire before a cluster with this policy has ended."""
        return

    def open(self, identity: Identity) -> Identity:
        """Prepare for a new cluster, and return the identity to store."""
        return identity

    def record_deadline(self, identity: Identity, deadline: float | None) -> None:
        """Store the deadline where `deadline` finds it, unless a cloud resource holds it."""
        return

    def stop_workers(self, identity: Identity, group: Group) -> None:
        """End the workers that were launched beside a scheduler that has met a setback."""
        return

    def setback(self, complaint: str) -> Setback | None:
        """Recognise an error of the engine that is worth another try."""
        return None

    def check_ingress(self, identity: Identity, through_proxy: bool) -> None:
        """Raise if the cluster's firewall does not admit this machine."""
        return

    def cloudprovider_leftovers(self) -> list[Leftover]:
        """Return what dask-cloudprovider has left here."""
        return []


def backend_for(place: Place) -> Backend:
    target = targets.get(place.target)
    backend: Backend = target.load(target.backend)(place)
    return backend


def backend_of(identity: Identity) -> Backend:
    """Return a cluster's backend. Refuse another account, where "not found" proves nothing."""
    backend = backend_for(identity.place)
    if (scope := backend.scope()) != identity.scope:
        raise DaskStackError(
            f"Cluster {identity.name} belongs to {identity.scope}, but this is {scope}. "
            "Its state is kept; run the command there. If that place is gone for good, forget "
            f"the cluster with: daskstack pulumi {identity.name} -- stack rm --force"
        )
    return backend
