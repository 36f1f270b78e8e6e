"""Dask clusters as Pulumi stacks."""

import sys
from typing import TYPE_CHECKING

from daskstack.errors import ConfigError, DaskStackError, VersionMismatchError

if TYPE_CHECKING:
    from daskstack.cluster import Cluster

__all__ = ["Cluster", "ConfigError", "DaskStackError", "VersionMismatchError"]

if sys.platform == "win32":
    raise ImportError("daskstack runs on Linux and macOS. On Windows, install it in WSL.")


def __getattr__(name: str) -> object:
    # Lazy, so that nodes import no client code and the command line imports no Dask.
    if name == "Cluster":
        from daskstack.cluster import Cluster

        return Cluster
    raise AttributeError(f"module 'daskstack' has no attribute {name!r}")
