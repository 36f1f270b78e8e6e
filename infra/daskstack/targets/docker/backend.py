"""Operates the `docker` target."""

import functools
import io
import math
import os
import tarfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from docker.errors import APIError, NotFound
from docker.types import DeviceRequest, LogConfig, Mount
from msgspec.structs import replace

from daskstack.errors import ConfigError, DaskStackError, LeakError
from daskstack.images.oci import docker_engine
from daskstack.images.oci.docker_engine import engine
from daskstack.model import events, labels, versions
from daskstack.model.cluster import LOOPBACK, Identity, Manifest, Runtime
from daskstack.model.codec import dumps
from daskstack.model.machines import SCHEDULER, Machine, NodeConfig, State, Template
from daskstack.model.survey import Survey
from daskstack.settings.models import Spec
from daskstack.system import logfiles, paths
from daskstack.targets.common.keeper.backend import KeeperBackend, creating, resource_from
from daskstack.targets.common.protocol import Findings, LogReader, Resource
from daskstack.targets.docker import logs, mounts
from daskstack.targets.docker.settings import DockerSpec

STORE_PATH = "/var/lib/daskstack"
CONFIG_PATH = "/daskstack-node.json"
LIVE_STATES = ("running", "paused", "restarting")
LOG_CAP = {"max-size": str(logfiles.PART_BYTES), "max-file": "2"}


class DockerBackend(KeeperBackend):
    """Runs machines as containers on the local Docker engine."""

    def scope(self) -> str:
        return f"Docker engine {_info()['ID']}"

    def preflight(self, spec: DockerSpec, live: Identity | None, before: Survey | None) -> Findings:
        address = urlsplit(docker_engine.address())
        if "unix" not in address.scheme and address.hostname not in (LOOPBACK, "localhost"):
            raise ConfigError(
                f"The Docker engine at {address.geturl()} is on another host, and the scheduler "
                "is published on loopback only. Use an engine on this machine."
            )
        with engine("describe itself") as api:
            if any("Podman" in part["Name"] for part in api.version().get("Components") or []):
                raise ConfigError(
                    f"The engine at {address.geturl()} is Podman, which is not supported: it has "
                    "no lasting id by which to find a cluster again. Use Docker, or target local."
                )
        mounts.check(mounts.listed(spec.mounts, paths.working_directory()))
        info, cpu = _info(), max(its.worker_cpu or 0 for its in spec.by_pool.values())
        if cpu > info["NCPU"]:
            raise ConfigError(
                f"worker_cpu: {cpu} is more than the Docker engine has. Use {info['NCPU']} or less."
            )
        return Findings([f"Docker {info['ServerVersion']} answers, with {info['NCPU']} CPUs"])

    def architecture(self, spec: Spec | None, survey: Survey | None) -> str:
        return versions.architecture(_info()["Architecture"])

    def _inspect(self, image: str | None, architecture: str) -> tuple[str, Manifest]:
        assert image
        found = docker_engine.fetch(image)
        if found["Architecture"] != architecture:
            raise ConfigError(
                f"image: {image} is for {found['Architecture']}, but the Docker engine is "
                f"{architecture}. Build it with --arch {architecture}."
            )
        by_id = image.endswith(found["Id"])
        return found["Id"] if by_id else image, docker_engine.manifest_of(image)

    def pin(self, image: str) -> str:
        return docker_engine.pin(image)

    def prepare(self, identity: Identity) -> None:
        with creating(identity), engine("create the cluster's network") as api:
            if not api.networks(filters=_labelled(identity.cluster_id)):
                api.create_network(_prefix(identity), labels=labels.of_cluster(identity))

    def launch_scheduler(
        self, identity: Identity, template: Template, runtime: Runtime
    ) -> tuple[str, Runtime]:
        setting, folder = template.hardware.get("mounts"), Path(runtime.working_directory)
        listed, implied = mounts.listed(setting, folder), mounts.implied(setting, folder)
        mounts.check(listed)
        # The user's own image may need its own user and folder, so it gets no mount unasked.
        if not listed and not labels.manifest_in(
            docker_engine.fetch(runtime.image or "")["Config"]
        ):
            implied = ()
        try:
            shared = replace(runtime, mounts=implied + listed)
            return super().launch_scheduler(identity, template, shared)
        except DaskStackError as error:
            # An engine in a VM may not see the working folder, and nobody asked for that.
            if not implied or "mount" not in str(error).lower():
                raise
        return super().launch_scheduler(identity, template, replace(runtime, mounts=listed))

    def machines(self, identity: Identity) -> list[Machine]:
        with engine("list containers") as api:
            containers = api.containers(all=True, filters=_labelled(identity.cluster_id))
        return sorted(map(_machine, containers), key=lambda machine: machine.name)

    def terminate(self, identity: Identity, machines: Sequence[Machine]) -> None:
        def save_log_and_remove(machine: Machine) -> None:
            if lines := logs.lines_of(machine.id):
                with suppress(OSError), logfiles.path(identity, machine.name).open("wb") as file:
                    file.writelines(lines)
            _remove_container(machine.id)

        _each(save_log_and_remove, machines)

    def open_log(self, identity: Identity, name: str, tail: int | None = None) -> LogReader:
        saved = super().open_log(identity, name)
        return logs.ContainerLog(f"{_prefix(identity)}-{name}", tail, saved)

    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        filters = _labelled(cluster_id)
        with engine("list containers, networks and volumes") as api:
            containers = api.containers(all=True, filters=filters)
            networks = api.networks(filters=filters)
            volumes = api.volumes(filters=filters)["Volumes"] or []
        found = [
            *(
                resource_from(c["Labels"], "container", c["Id"][:12], c["State"] in LIVE_STATES)
                for c in containers
            ),
            *(resource_from(n["Labels"], "network", n["Name"], False) for n in networks),
            *(resource_from(v["Labels"], "volume", v["Name"], False) for v in volumes),
        ]
        return [*super().resources(cluster_id), *filter(None, found)]

    def _route(self, role: str, runtime: Runtime) -> tuple[str, str | None]:
        return SCHEDULER, "0.0.0.0" if role == "scheduler" else None

    def _start(self, config: NodeConfig, runtime: Runtime) -> str:
        try:
            return self._start_container(config, runtime)
        except DaskStackError as error:
            if not config.store or config.store not in str(error):
                raise
        Path(config.store).rmdir()  # An engine in a VM may not see DASKSTACK_HOME.
        return self._start_container(replace(config, store=""), runtime)

    def _start_container(self, config: NodeConfig, runtime: Runtime) -> str:
        identity, sizing = config.identity, config.template.sizing
        network = _prefix(identity)
        scheduler = runtime.endpoint
        ports = [scheduler.port, scheduler.http_port] if config.machine == SCHEDULER else []
        assert runtime.image
        image = docker_engine.fetch(runtime.image)
        # It sees every GPU, and the scheduler says which are its own.
        gpus = [DeviceRequest(count=-1, capabilities=[["gpu"]])] if sizing.gpus else None
        is_ours = bool(labels.manifest_in(image["Config"]))
        binds = [Mount(m.path, m.source, "bind", m.read_only) for m in runtime.mounts]
        records = []
        if config.store:
            Path(config.store).chmod(0o777)  # The container's user is not ours.
            records = [Mount(STORE_PATH, config.store, "bind")]
            config = replace(config, store=STORE_PATH)
        with engine(f"start {config.machine}") as api:
            host = api.create_host_config(
                network_mode=network,
                port_bindings={port: (LOOPBACK, port) for port in ports},
                mounts=[Mount("/tmp", None, labels=labels.of_cluster(identity)), *binds, *records],
                nano_cpus=sizing.cpu and sizing.cpu * 10**9,
                mem_limit=sizing.memory,
                memswap_limit=sizing.memory,
                device_requests=gpus,
                init=not is_ours,  # Our images have their own init.
                cap_drop=["ALL"],
                # SELinux would keep containers out of the user's folders.
                security_opt=["no-new-privileges", *(["label=disable"] if binds + records else [])],
                group_add=list(map(str, os.getgroups())) if binds and _user() != "0:0" else None,
                log_config=LogConfig(type="json-file", config=LOG_CAP),  # Others may be unreadable.
            )
            container: str = api.create_container(
                image["Id"],
                [*docker_engine.NODE_COMMAND, CONFIG_PATH],
                name=f"{network}-{config.machine}",
                hostname=config.machine,
                labels=labels.of_machine(config),
                ports=list(ports),
                stop_timeout=math.ceil(config.policy.drain_timeout),
                host_config=host,
                networking_config={"EndpointsConfig": {network: {"Aliases": [config.machine]}}},
                use_config_proxy=False,
                **(_sharing(runtime, is_ours) if binds else {}),
            )["Id"]
            try:
                # A file, because `docker inspect` shows arguments and the environment.
                api.put_archive(container, "/", _archive(CONFIG_PATH, dumps(config).encode()))
                api.start(container)
            except APIError:
                _remove_container(container)
                raise
        return container[:12]

    def _remove_all(self, identity: Identity) -> None:
        _each(lambda machine: _remove_container(machine.id), self.machines(identity))
        filters = _labelled(identity.cluster_id)
        with engine("remove the cluster's volumes and network") as api:
            for volume in api.volumes(filters=filters)["Volumes"] or []:
                with suppress(APIError):  # The listing that follows names what stayed.
                    api.remove_volume(volume["Name"])
            for network in api.networks(filters=filters):
                with suppress(NotFound):
                    attached = api.inspect_network(network["Id"])["Containers"] or {}
                    if foreign := [container["Name"] for container in attached.values()]:
                        raise LeakError(
                            f"The machines are gone, but network {network['Name']} is in use by "
                            f"{', '.join(foreign)}, which is not ours. Disconnect or remove "
                            "that, and destroy again."
                        )
                    api.remove_network(network["Id"])


def _info() -> dict[str, Any]:
    with engine("describe itself") as api:
        info: dict[str, Any] = api.info()
        return info


@functools.cache
def _user() -> str:
    return mounts.user(_info())


def _sharing(runtime: Runtime, is_ours: bool) -> dict[str, Any]:
    """Return the options of a container that has mounts."""
    options: dict[str, Any] = {"user": _user()}
    # The image's home belongs to another user, and its passwd file lacks ours.
    options["environment"] = {"HOME": "/tmp", "USER": "dask"}
    if is_ours:
        options["working_dir"] = "/tmp"
    if runtime.disk.sees(Path(runtime.working_directory)):
        options["working_dir"] = runtime.working_directory
    return options


def _prefix(identity: Identity) -> str:
    return f"daskstack-{identity.name}-{identity.cluster_id[:8]}"


def _labelled(cluster_id: str | None) -> dict[str, Any]:
    return {"label": f"{labels.CLUSTER_ID}={cluster_id}" if cluster_id else labels.CLUSTER_ID}


def _machine(container: dict[str, Any]) -> Machine:
    marks, id = container["Labels"], container["Id"][:12]
    if container["State"] in LIVE_STATES:
        return labels.machine_from(marks, id, State.RUNNING)
    if container["State"] == "created":  # Mid-launch. The keeper never lists one that will start.
        return labels.machine_from(marks, id, State.STARTING, "its launch was interrupted")
    return labels.machine_from(marks, id, State.EXITED, _cause_of_exit(id))


def _cause_of_exit(container: str) -> str:
    with engine("inspect a container") as api:
        try:
            state = api.inspect_container(container)["State"]
        except NotFound:
            return "removed"
    status = state["ExitCode"]
    if state["OOMKilled"] and status:
        return "out of memory"
    return events.describe_shell_status(status)


def _remove_container(container: str) -> None:
    with engine(f"remove container {container}") as api, suppress(NotFound):
        try:
            api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            api.wait(container, timeout=60, condition="removed")  # Someone else is removing it.


def _each(action: Callable[[Machine], None], machines: Sequence[Machine]) -> None:
    if threading.main_thread().is_alive():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(action, machines))
    else:  # No thread can be started once Python is exiting.
        list(map(action, machines))


def _archive(path: str, content: bytes) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.size, entry.mode = len(content), 0o444  # An image may name any user.
        archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
