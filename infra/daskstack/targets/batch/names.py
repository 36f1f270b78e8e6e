"""A job cannot have labels, so its name says which cluster it belongs to."""

import re
from contextlib import suppress
from pathlib import Path

from daskstack.model.cluster import Identity
from daskstack.model.codec import loads
from daskstack.system import paths

OWNER_FILE = "jobs/owner.json"  # In a cluster's folder. A short name has no room for this.

_LONG = re.compile(
    r"dask\.([0-9a-f]{16})\.(\d+)\.(scheduler|(?:[a-z0-9-]+-)?worker-[0-9a-f]+)\.(.+)"
)
_SHORT = re.compile(r"dask([0-9a-f]{11})")


def of_job(identity: Identity, machine: str, short: bool = False) -> str:
    if short:
        return f"dask{identity.cluster_id[:11]}"
    return f"dask.{identity.cluster_id}.{identity.created:.0f}.{machine}.{identity.name}"


def owner_of(name: str, target: str, scope: str, user: str, sought: str | None) -> Identity | None:
    """Return a job's cluster. `sought` is the id of one whose folder may be gone."""

    def identity(id: str, cluster: str, created: float) -> Identity:
        return Identity(id, cluster, target, scope, user, created, str(paths.cluster_folder(id)))

    if long := _LONG.fullmatch(name):
        return identity(long[1], long[4], float(long[2]))
    if not (short := _SHORT.fullmatch(name)):
        return None
    for folder in folders(f"{short[1]}*"):
        with suppress(OSError):
            return loads((folder / OWNER_FILE).read_bytes(), Identity)
    return identity(sought, name, 0) if sought and sought.startswith(short[1]) else None


def folders(pattern: str) -> list[Path]:
    """Return the folders of the clusters whose ids match."""
    return list(paths.cluster_folder(pattern).parent.glob(pattern))
