"""Pulumi resources. `DaskCluster` is public; the rest is how it is built."""

from daskstack.components.dask_cluster import DaskCluster

__all__ = ["DaskCluster"]
