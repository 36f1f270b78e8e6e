"""What targets without a cloud share: a keeper process, and a folder for each cluster."""

import os
import random
import shutil
import socket
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from daskstack.client.route import Route
from daskstack.errors import ConfigError, DaskStackError, LeakError
from daskstack.model import labels
from daskstack.model.cluster import DEFAULT_POOL, LOOPBACK, Endpoint, Identity, Policy, Runtime
from daskstack.model.machines import KEEPER, SCHEDULER, KeeperConfig, Machine, NodeConfig, Template
from daskstack.model.versions import strict
from daskstack.records.store import FolderStore
from daskstack.system import logfiles, paths, processes
from daskstack.targets.common.protocol import Backend, LogReader, Resource, backend_for

# Below every system's ephemeral range, so no outgoing connection takes one before we bind it.
PORTS = range(20000, 32000)


class Keeping(Backend):
    """What the providers ask of a target that has a keeper, on this host or on another."""

    @abstractmethod
    def endpoint(self, template: Template) -> Endpoint:
        """Choose where a scheduler made from this template will listen."""

    @abstractmethod
    def launch_scheduler(
        self, identity: Identity, template: Template, runtime: Runtime
    ) -> tuple[str, Runtime]:
        """Return the machine's id, and the runtime with what was decided while starting it."""

    @abstractmethod
    def start_keeper(self, config: KeeperConfig) -> None: ...

    @abstractmethod
    def keeper_runs(self, identity: Identity) -> bool: ...

    @abstractmethod
    def stop_keeper(self, identity: Identity) -> None: ...

    @abstractmethod
    def terminate(self, identity: Identity, machines: Sequence[Machine]) -> None:
        """End machines at once, keeping their logs. Those already gone are no error."""

    def prepare(self, identity: Identity) -> None:
        """Create what machines need before they start."""

    def open(self, identity: Identity) -> Identity:
        folder = paths.private_folder(paths.cluster_folder(identity.cluster_id))
        identity = replace(identity, folder=str(folder))
        logfiles.path(identity, KEEPER).parent.mkdir(exist_ok=True)
        _creation_lock(identity).touch()
        return identity

    def forbid_creation(self, identity: Identity) -> None:
        # In a read-only folder, nothing can be created either.
        with _between_creations(identity), suppress(OSError):
            _creation_lock(identity).unlink()


class KeeperBackend(Keeping):
    """Starts machines one at a time from this host, and starts and stops their keeper."""

    keeper_module = "daskstack.targets.common.keeper"
    parting_seconds = 0  # How long a released machine has to exit by itself.

    @abstractmethod
    def _route(self, role: str, runtime: Runtime) -> tuple[str, str | None]:
        """Return the host at which nodes reach the scheduler, and the one this role listens on."""

    @abstractmethod
    def _start(self, config: NodeConfig, runtime: Runtime) -> str: ...

    @abstractmethod
    def _remove_all(self, identity: Identity) -> None: ...

    def endpoint(self, template: Template) -> Endpoint:
        return free_endpoint()

    def launch_scheduler(
        self, identity: Identity, template: Template, runtime: Runtime
    ) -> tuple[str, Runtime]:
        return self.launch(identity, SCHEDULER, template, runtime.policy, runtime), runtime

    def launch(
        self, identity: Identity, name: str, template: Template, policy: Policy, runtime: Runtime
    ) -> str:
        _withhold(policy)
        host, listen = self._route(template.role, runtime)
        config = NodeConfig(
            identity=identity,
            machine=name,
            template=template,
            policy=policy,
            scheduler=Endpoint(
                host=host, port=runtime.endpoint.port, http_port=runtime.endpoint.http_port
            ),
            listen=listen,
            versions=strict(runtime.manifest.versions),
            spent=self.spent(identity) if name == SCHEDULER and policy.is_priced else 0,
            disk=runtime.disk,
        )
        with creating(identity):
            if name == SCHEDULER:
                self.store(identity).folder.mkdir(exist_ok=True)
                config = replace(config, store=str(self.store(identity).folder))
            return self._start(config, runtime)

    def end_machines(self, identity: Identity) -> None:
        """Do a keeper's last duty. If the target fails, each machine's watchdog remains."""
        with suppress(DaskStackError, OSError):
            self.terminate(identity, self.machines(identity))

    def start_keeper(self, config: KeeperConfig) -> None:
        self.stop_keeper(config.identity)
        self._spawn_keeper(config)

    def _spawn_keeper(self, config: KeeperConfig) -> None:
        identity = config.identity
        _withhold(config.policy)
        marks = labels.of_cluster(identity) | {labels.MACHINE: KEEPER}
        log = logfiles.path(identity, KEEPER)
        with creating(identity):
            processes.spawn(self.keeper_module, config, marks, log, config.runtime)

    def keeper_runs(self, identity: Identity) -> bool:
        keepers = (found for found, marks in processes.labelled() if _is_keeper(identity, marks))
        return any(map(processes.is_awake, keepers))

    def stop_keeper(self, identity: Identity) -> None:
        with _between_creations(identity):
            processes.kill(lambda marks: _is_keeper(identity, marks))

    def _logged(self, identity: Identity) -> list[str]:
        return logfiles.names(identity)

    def open_log(self, identity: Identity, name: str, tail: int | None = None) -> LogReader:
        return logfiles.Reader(logfiles.path(identity, name))

    def store(self, identity: Identity) -> FolderStore:
        return FolderStore(Path(identity.folder, "records"))

    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        return [
            resource
            for process, marks in processes.labelled()
            if (resource := resource_from(marks, "process", str(process.pid), running=True))
            and cluster_id in (None, resource.identity.cluster_id)
            and resource.identity.target == self.place.target
        ]

    def record_deadline(self, identity: Identity, deadline: float | None) -> None:
        with suppress(FileNotFoundError):
            paths.write_private(Path(identity.folder, "deadline"), str(deadline or ""))

    def deadline(self, identity: Identity, resources: Sequence[Resource]) -> float | None:
        with suppress(OSError):
            return float(Path(identity.folder, "deadline").read_text() or 0) or None
        # Machines end themselves on time, so one that runs past its label was given longer.
        labelled = max((resource.deadline or 0 for resource in resources), default=0)
        return None if any(resource.running for resource in resources) else labelled or None

    def end(self, identity: Identity) -> None:
        """End all that carries the cluster's id, and keep its folder."""
        self.forbid_creation(identity)
        processes.kill(lambda marks: _is_keeper(identity, marks))
        self._remove_all(identity)
        if left := self.resources(identity.cluster_id):
            raise LeakError(
                f"Cluster {identity.name} still has: {', '.join(map(str, left))}. "
                "Destroy it again, or remove these by hand."
            )

    def sweep(self, identity: Identity) -> None:
        self.end(identity)
        if Path(identity.folder).name == identity.cluster_id:  # The path may come from a label.
            self.save_records(identity)
            shutil.rmtree(identity.folder, ignore_errors=True)


def keeper_backend_of(identity: Identity) -> KeeperBackend:
    """A keeper runs where it was started, so it need not ask a server that may be down."""
    return cast(KeeperBackend, backend_for(identity.place))


def route_of(config: KeeperConfig) -> Route:
    keys = config.templates[DEFAULT_POOL].keys
    return Route.from_outside(config.identity, config.runtime.endpoint, keys)


def resource_from(marks: dict[str, str], kind: str, id: str, running: bool) -> Resource | None:
    if identity := labels.identity_in(marks):
        deadline = float(marks.get(labels.DEADLINE, 0)) or None
        return Resource(identity=identity, kind=kind, id=id, running=running, deadline=deadline)
    return None


def free_endpoint(host: str = LOOPBACK, wanted: int | None = None) -> Endpoint:
    for port in [wanted] if wanted else random.SystemRandom().sample(PORTS[::2], 100):
        with (
            suppress(OSError),
            socket.create_server((host, port)),
            socket.create_server((host, port + 1)),
        ):
            return Endpoint(host=host, port=port, http_port=port + 1)
    if wanted:
        raise ConfigError(
            f"scheduler_port: {wanted} or {wanted + 1} cannot be used on {host}. Choose another."
        )
    raise DaskStackError(f"{host} has no free port from {PORTS[0]} to {PORTS[-1]}. Free some.")


@contextmanager
def creating(identity: Identity) -> Iterator[None]:
    """Hold off a sweep, or fail after one: a killed engine's provider can outlive a destroy."""
    with _between_creations(identity):
        if not _creation_lock(identity).exists():
            raise DaskStackError(
                f"Cluster {identity.name} has been destroyed, or {identity.folder} was deleted. "
                "Destroy it and start again."
            )
        yield


@contextmanager
def _between_creations(identity: Identity) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):
            # A holder that takes longer is frozen, so we go on without the lock.
            stack.enter_context(paths.locked(_creation_lock(identity), timeout=10))
        yield


def _withhold(policy: Policy) -> None:
    """Nodes inherit our variables, and a batch system stores them. Forwarded ones come over TLS."""
    for name in policy.forward_environ:
        os.environ.pop(name, None)


def _creation_lock(identity: Identity) -> Path:
    """Return the lock file. Nothing of the cluster can be created once it is deleted."""
    return Path(identity.folder, "lease")


def _is_keeper(identity: Identity, marks: dict[str, str]) -> bool:
    ours = marks.get(labels.CLUSTER_ID) == identity.cluster_id
    return ours and marks.get(labels.MACHINE) == KEEPER
