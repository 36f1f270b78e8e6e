"""Operating a target: one protocol, and one module a target. Nothing here imports Pulumi."""

from importlib import import_module

from daskstack.backends.protocol import Backend, Resource
from daskstack.contracts import Identity
from daskstack.errors import DaskStackError

__all__ = ["Backend", "Resource", "backend_for", "backend_of"]

# By name, so that a target's SDK is imported only when it is used.
_BACKENDS = {
    "local": "daskstack.backends.local:LocalBackend",
    "docker": "daskstack.backends.docker:DockerBackend",
}


def backend_for(target: str) -> Backend:
    module, _, name = _BACKENDS[target].partition(":")
    backend: Backend = getattr(import_module(module), name)()
    return backend


def backend_of(identity: Identity) -> Backend:
    """The backend of an existing cluster. Anywhere else, "not found" would pass for "deleted"."""
    backend = backend_for(identity.target)
    if (scope := backend.scope()) != identity.scope:
        raise DaskStackError(
            f"Cluster {identity.name} belongs to {identity.scope}, but this is {scope}. "
            "Its state is kept; run the command there. If that place is gone for good, forget "
            f"the cluster with: daskstack pulumi {identity.name} -- stack rm --force"
        )
    return backend
