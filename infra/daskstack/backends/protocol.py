"""What the core asks of every target."""

from collections.abc import Sequence
from typing import Protocol

from daskstack.contracts import Identity, Machine, Manifest, Message
from daskstack.spec import Spec


class Resource(Message, frozen=True):
    """Anything on a target that carries a cluster's labels."""

    identity: Identity
    kind: str
    id: str
    running: bool = False
    deadline: float | None = None  # As labelled at its launch. It may have been moved since.

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class Backend(Protocol):
    """Failures are DaskStackErrors. A listing that fails raises; it is never empty instead."""

    def scope(self) -> str:
        """Name the account, engine or host that this backend acts on."""

    def preflight(self, spec: Spec) -> list[str]:
        """Refuse what cannot work, creating nothing. Returns what was checked."""

    def architecture(self) -> str:
        """What images must be built for: amd64 or arm64."""

    def inspect(self, image: str | None) -> tuple[str | None, Manifest]:
        """The reference that machines will be started from, and what they will hold."""

    def machines(self, identity: Identity) -> list[Machine]: ...

    def terminate(self, identity: Identity, machines: Sequence[Machine]) -> None:
        """End machines at once, keeping their logs. Those already gone are no error."""

    def log_names(self, identity: Identity) -> list[str]: ...

    def log(self, identity: Identity, name: str, offset: int = 0) -> bytes:
        """Read a machine's log, whether it or its scheduler lives or not."""

    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        """List by label what one cluster has, or what all have."""

    def deadline(self, identity: Identity, resources: Sequence[Resource]) -> float | None:
        """The deadline now in force, or None if there is none or it cannot be known."""

    def sweep(self, identity: Identity) -> None:
        """Delete all that carries the cluster's id, or raise LeakError naming what is left."""
