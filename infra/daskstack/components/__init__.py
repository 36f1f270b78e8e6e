"""Pulumi resources. `DaskCluster` is public; the rest is how it is built."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from daskstack.components.dask_cluster import DaskCluster

__all__ = ["DaskCluster"]


def __getattr__(name: str) -> object:
    # Lazy, so that the providers' process does not wait for the settings' schema to be built.
    if name == "DaskCluster":
        from daskstack.components.dask_cluster import DaskCluster

        return DaskCluster
    raise AttributeError(f"module 'daskstack.components' has no attribute {name!r}")
