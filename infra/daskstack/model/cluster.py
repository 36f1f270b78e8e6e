"""A cluster as its state records it."""

import math
from enum import StrEnum
from pathlib import PurePath
from typing import Any

from msgspec.structs import asdict, replace

from daskstack.errors import ConfigError
from daskstack.model.codec import Message, stored_default

FORMAT = 1
# Version 2 bounds its pool, 3 has `scheduler_port`, uploads and jobs, 4 has pools and prices, and
# 5 runs on a cloud without VMs, and has `wait_for_workers` and the timeline.
NODE_VERSION = 5
DEFAULT_POOL = "default"
EVERY_WORKER = "100%"
PROJECT = "daskstack"
REGISTRY_FOR = "registry_for"  # The config of a stack that holds a registry, not a cluster.
SHARED_FOR = "shared_for"  # The config of a stack that holds a shared network or identity.
SHARED = "daskstack-shared"  # The prefix of their names, and the `network` of a Place.
GROUNDWORK_VARIABLE = "DASKSTACK_GROUNDWORK"  # It has the program declare what needs no image.
LOOPBACK = "127.0.0.1"
CONDA_PREFIX = "/opt/daskstack/conda"
MANIFEST_PATH = "/opt/daskstack/manifest.json"
# Resource types are part of the stored format.
RESOURCE_TYPE = "pulumi-python:dynamic/daskstack:{}"


class Part(StrEnum):
    """What cloud clusters can share, in place of having their own."""

    NETWORK = "network"
    IDENTITY = "identity"


class Place(Message, frozen=True):
    """Says where a cluster is, which never changes. Only clouds have more than a target."""

    target: str
    region: str = stored_default("")
    project: str = stored_default("")
    network: str = stored_default("")  # The user's own, or SHARED.

    def check_move(self, wanted: "Place") -> None:
        """Refuse a place that differs. A value that is left out stays as it was."""
        pairs = {
            "target": (self.target, wanted.target),
            "region": (self.region, wanted.region or self.region),
            "gcp_project": (self.project, wanted.project or self.project),
            "network": (self.network or "its own", wanted.network or "its own"),
        }
        for key, (old, new) in pairs.items():
            if old != new:
                raise ConfigError(
                    f"{key} cannot change from {old} to {new}. "
                    "Destroy the cluster first, or use another name."
                )


class Identity(Message, frozen=True):
    """Identifies a cluster. It is stored in the state, and on every resource as a label."""

    cluster_id: str
    name: str
    target: str
    scope: str  # The account, engine or host that it is in.
    owner: str
    created: float
    folder: str = stored_default("")  # Where a keeper's cluster has its logs.
    region: str = stored_default("")
    project: str = stored_default("")
    network: str = stored_default("")

    @property
    def place(self) -> Place:
        return Place(self.target, self.region, self.project, self.network)


class Keys(Message, frozen=True):
    """One role's credentials, as PEM."""

    ca: str
    cert: str
    key: str


class Credentials(Message, frozen=True):
    """Holds the keys of every role."""

    scheduler: Keys
    worker: Keys
    client: Keys


class Endpoint(Message, frozen=True):
    """Holds a scheduler's host, Dask's port, and the port of the dashboard and control API."""

    host: str
    port: int
    http_port: int

    @property
    def address(self) -> str:
        return f"tls://{self.host}:{self.port}"

    @property
    def is_one_port(self) -> bool:
        return self.port == self.http_port


class Manifest(Message, frozen=True):
    """Lists the versions in an image or environment, with Python's as "python"."""

    versions: dict[str, str]
    architecture: str
    node_version: int = 1  # Of daskstack's own code on the nodes.


class Rates(Message, frozen=True):
    """Gives the dollars an hour of one machine with its disk and address, by machine type."""

    on_demand: dict[str, float]
    spot: dict[str, float] = {}  # noqa: RUF012  It is empty unless the pool asks for spot.

    @property
    def dearest(self) -> float:
        """Return the most that a machine can cost. A spot price may rise to the on-demand one."""
        return max(self.on_demand.values())

    def of(self, machine_type: str = "", spot: bool | None = None) -> float:
        """Return a machine's rate. An unknown type counts as the dearest of its market."""
        table = self.spot if self.spot and spot is not False else self.on_demand
        return table.get(machine_type, max(table.values()))


class Policy(Message, frozen=True):
    """Holds the limits that can change without restarting the scheduler. None means off.

    It describes the cluster and its default pool. Each other pool has a Policy of its own in
    `pools`, of which only the fields about workers are used.
    """

    minimum: int
    maximum: int
    ceiling: int
    created: float
    deadline: float | None
    idle_timeout: float | None
    start_timeout: float | None
    connect_timeout: float
    silence_timeout: float | None
    drain_timeout: float
    worker_lifetime: float | None
    waits_in_queue: bool = stored_default(False)  # Then start_timeout excludes queue time.
    upload: tuple[str, ...] = ()  # The setting, unless it is `auto`. Only clients read it.
    adapt_interval: float | None = None  # These two win over Dask's config.
    adapt_wait_count: int | None = None
    pools: dict[str, "Policy"] = {}  # noqa: RUF012
    resources: dict[str, float] | None = None  # With None, only a worker that has joined tells.
    fallback: bool = False  # The pool has a second group of machines, which are on demand.
    spare: int | None = None  # The replacements that a group has room for, if not one each.
    rates: Rates | None = None
    scheduler_rate: float = 0
    max_cost: float | None = None
    cutoff: float | None = None  # When a cloud ends the cluster, to keep max_cost.
    funded_until: float | None = None  # The same with no cloud. The scheduler keeps moving it.
    wait_for_workers: str = EVERY_WORKER  # A count or a percentage.

    def enough_of(self, machines: int) -> int:
        """Return how many of these machines must have joined for the cluster to be ready."""
        amount, is_percent, _ = self.wait_for_workers.partition("%")
        return min(
            machines, math.ceil(float(amount) * machines / 100 if is_percent else int(amount))
        )

    @property
    def by_pool(self) -> dict[str, "Policy"]:
        return {DEFAULT_POOL: self} | self.pools

    def with_pools(self, by_pool: dict[str, "Policy"]) -> "Policy":
        others = {name: its for name, its in by_pool.items() if name != DEFAULT_POOL}
        return replace(by_pool.get(DEFAULT_POOL, self), pools=others)

    def changes_since(self, before: "Policy") -> dict[str, Any]:
        """Return only what has changed, so that an unrelated `up` does not undo a `scale`."""
        old, new = asdict(before), asdict(self)
        changes = {key: new[key] for key in new if new[key] != old[key] and key != "pools"}
        if changes.keys() & {"minimum", "maximum"}:
            changes |= {"minimum": self.minimum, "maximum": self.maximum}
        if self.pools != before.pools:
            changes["pools"] = dict.fromkeys(before.pools) | {  # None removes a pool.
                name: its.changes_since(before.pools[name]) if name in before.pools else its
                for name, its in self.pools.items()
            }
        return changes

    @property
    def group_size(self) -> int:
        """Return the most machines in one group, with those that are starting or leaving."""
        return self.ceiling + (self.ceiling if self.spare is None else self.spare)

    @property
    def most_machines(self) -> int:
        return self.group_size * (2 if self.fallback and self.spare is not None else 1)

    @property
    def is_priced(self) -> bool:
        return all(its.rates for its in self.by_pool.values())

    @property
    def ends(self) -> float | None:
        """Return the time at which the cluster is set to end, by its deadline or its cap."""
        return min(filter(None, [self.deadline, self.cutoff]), default=None)


class Mount(Message, frozen=True):
    """Names a path of the user's machine that every machine of the cluster sees."""

    source: str
    path: str
    read_only: bool = False


class Runtime(Message, frozen=True):
    """Holds what is decided when the scheduler is created. It applies to the workers too."""

    endpoint: Endpoint  # As clients dial it.
    manifest: Manifest
    image: str | None
    policy: Policy  # The one that the scheduler was started with.
    python: str = stored_default("")
    working_directory: str = stored_default("")
    mounts: tuple[Mount, ...] = ()

    def sees(self, folder: PurePath) -> bool:
        """Return whether machines have this folder of the user's, at the same path."""
        same = [mount.path for mount in self.mounts if mount.source == mount.path]
        return not self.image or any(map(folder.is_relative_to, same))
