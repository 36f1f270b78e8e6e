"""Operates the `ssh` target from the user's computer."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from daskstack.errors import ConfigError
from daskstack.model.cluster import Endpoint, Identity, Place, Runtime
from daskstack.model.machines import KEEPER, SCHEDULER, Group, KeeperConfig, Machine, Template
from daskstack.system import paths
from daskstack.system.names import new_worker_name
from daskstack.targets.common.protocol import Resource
from daskstack.targets.common.remote.backend import RemoteBackend
from daskstack.targets.common.remote.connection import Host, HostError, begin_on, on_each
from daskstack.targets.common.remote.operations import HOSTS_FILE, Operations

T = TypeVar("T")

STRAGGLER_SECONDS = 5


class SshBackend(RemoteBackend):
    """Asks every host at once. Only teardown needs them all to answer."""

    home = '"$HOME/.daskstack/hosts/$(uname -n)"'  # Hosts may share a home.

    def __init__(self, place: Place) -> None:
        if not (main := dict(place.settings).get("scheduler_host") or place.hosts[0]):
            raise ConfigError("hosts: target ssh needs some. Write it like -c hosts=[a,b].")
        hosts = tuple(filter(None, place.hosts))
        super().__init__(replace(place, settings=(("scheduler_host", main),), hosts=hosts), main)
        self._located: dict[str, Host] = {}
        self._late: set[Host] = set()

    def hosts_in(self, spec: Any) -> list[Host]:
        if empty := [
            name for name, its in spec.by_pool.items() if its.n_workers[1] > len(its.hosts)
        ]:
            raise ConfigError(f"hosts: pool {empty[0]} has none. Write it like -c hosts=[a,b].")
        return self._with_main([host for its in spec.by_pool.values() for host in its.hosts])

    def hosts_of(self, identity: Identity) -> list[Host]:
        """The main host and this computer both note the added ones, as either may be lost."""
        names = list(identity.hosts)
        with suppress(OSError):
            names += (paths.cluster_folder(identity.cluster_id) / HOSTS_FILE).read_text().split()
        with suppress(HostError):
            names += self.ask(self.main, [], Operations.note_hosts, identity, [])
        return self._with_main(names)

    def _with_main(self, names: Sequence[str]) -> list[Host]:
        return list(dict.fromkeys([self.main, *map(Host, names)]))

    def _answers(self, identity: Identity, work: Callable[[Host], T]) -> dict[Host, T]:
        """Return what the main host says, and what others say soon after."""
        futures = begin_on([h for h in self.hosts_of(identity) if h not in self._late], work)
        futures[self.main].result()
        wait(futures.values(), STRAGGLER_SECONDS)
        self._late.update(host for host, its in futures.items() if not its.done())
        return {h: its.result() for h, its in futures.items() if its.done() and not its.exception()}

    # Creating.

    def endpoint(self, template: Template) -> Endpoint:
        """Choose an address of the main host that all others reach, before any node starts."""
        logins = begin_on(self._with_main(self.place.hosts), lambda host: None)
        # One that is down may have left the settings since. If not, the keepers' start names it.
        hosts = [host for host in logins if host == self.main or not logins[host].exception()]
        self.stage(template.image, hosts)
        main = self.session(self.main)
        addresses, endpoint = main.call(Operations.listen, template.hardware["interface"])
        cut_off: dict[str, list[str]] = {}
        for address in addresses:
            reached = on_each(hosts, self._reaches(address, endpoint.port))
            if not cut_off.setdefault(address, [h.name for h in reached if not reached[h]]):
                return replace(endpoint, host=address)
        fewest = min(cut_off.values(), key=len)
        raise ConfigError(
            f"{', '.join(fewest)} cannot reach {self.main.name} on port {endpoint.port} of "
            f"{' or '.join(addresses)}. Open the firewalls between your hosts, or choose another "
            "scheduler_host."
        )

    def _reaches(self, address: str, port: int) -> Callable[[Host], bool]:
        return lambda host: self.session(host).call(Operations.reaches, address, port)

    def launch_scheduler(
        self, identity: Identity, template: Template, runtime: Runtime
    ) -> tuple[str, Runtime]:
        id, runtime = super().launch_scheduler(identity, template, runtime)
        return f"{self.main.name}:{id}", runtime

    def start_keeper(self, config: KeeperConfig) -> None:
        identity, policy = config.identity, config.policy
        slots = {name: its.hardware["hosts"] for name, its in config.templates.items()}
        hosts = self._with_main([host for its in slots.values() for host in its])
        self.stage(config.runtime.image, hosts)
        is_new = self.ask(self.main, [], Operations.log_names, identity) == [SCHEDULER]
        # A capped cluster's machines must first hear how long they are funded.
        first = {
            new_worker_name(Group(pool)): host
            for pool, its in (slots if is_new and not policy.max_cost else {}).items()
            for host in its[: policy.by_pool[pool].minimum]
        }

        def start(host: Host) -> None:
            own = replace(config, host=host.name, first=first)
            self.session(host).call(Operations.start_keeper, own)

        with self.creating(identity):
            names = [host.name for host in hosts]
            names = self.session(self.main).call(Operations.note_hosts, identity, names)
            folder = paths.private_folder(paths.cluster_folder(identity.cluster_id))
            paths.write_private(folder / HOSTS_FILE, "\n".join(dict.fromkeys(names)))
            for host, its in self.facts(hosts, None).items():
                paths.write_private(_node_note(identity, host), its.node)
            on_each(hosts, start)

    # A cluster that exists.

    def machines(self, identity: Identity) -> list[Machine]:
        found = self._answers(
            identity, lambda host: self.ask(host, [], Operations.machines, identity)
        )
        return [replace(m, id=f"{host.name}:{m.id}") for host, its in found.items() for m in its]

    def keeper_runs(self, identity: Identity) -> bool:
        """After a reboot, a host has no keeper until the next `up`."""
        runs = self._answers(
            identity, lambda h: self.ask(h, False, Operations.keeper_runs, identity)
        )
        return all(runs.get(host) for host in self.hosts_of(identity))

    def job_warning(self, identity: Identity) -> None:
        return None

    def _logged(self, identity: Identity) -> list[str]:
        found = self._answers(
            identity, lambda host: self.ask(host, [], Operations.log_names, identity)
        )
        self._located |= {name: host for host, names in found.items() for name in names}
        return list(self._located)

    def host_of(self, identity: Identity, machine: str) -> Host:
        if machine in (SCHEDULER, KEEPER):
            return self.main
        if machine not in self._located:
            self._logged(identity)
        return self._located.get(machine, self.main)

    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        hosts = self._with_main(self.place.hosts)
        found = on_each(hosts, lambda host: self.resources_on(host, cluster_id))
        return [resource for its in found.values() for resource in its]

    # Ending. What these miss on a host that is late, the last sweep finds or names.

    def end_on(self, host: Host, identity: Identity) -> None:
        with suppress(FileNotFoundError):
            before = _node_note(identity, host).read_text()
            if (now := host.run("uname -n").strip()) != before:
                raise HostError(f"{host.name} led to {before}, and now leads to {now}.")
        super().end_on(host, identity)

    def stop_keeper(self, identity: Identity) -> None:
        self._answers(identity, lambda host: self.ask(host, None, Operations.stop_keeper, identity))

    def terminate(self, identity: Identity, machines: Sequence[Machine]) -> None:
        doomed = list(machines)
        self._answers(identity, lambda h: self.ask(h, None, Operations.terminate, identity, doomed))


def _node_note(identity: Identity, host: Host) -> Path:
    """A name may stand for several machines, and nothing found on another proves nothing."""
    return paths.cluster_folder(identity.cluster_id) / f"node-{quote(host.name, safe='')}"
