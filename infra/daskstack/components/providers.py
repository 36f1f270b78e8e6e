"""Dynamic providers. State refers to these classes by import path, so they never move.

Every property is JSON text, because Pulumi would turn integers into floats.
"""

import functools
import getpass
import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from msgspec.structs import asdict, replace
from pulumi import dynamic

from daskstack import targets
from daskstack.client.route import Route
from daskstack.components import certificates
from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import versions
from daskstack.model.cluster import DEFAULT_POOL, Identity, Keys, Place, Policy, Runtime
from daskstack.model.codec import dumps, loads
from daskstack.model.costs import Budget
from daskstack.model.labels import generation
from daskstack.model.machines import Group, KeeperConfig, Template, scheduler_runs
from daskstack.model.messages import Report
from daskstack.model.survey import Survey
from daskstack.system import diagnostics, paths, startup
from daskstack.targets import backend_for, backend_of
from daskstack.targets.keeper.backend import keeper_backend_of

Props = dict[str, Any]

CALL_SECONDS = 5
LONGEST_DRAIN_SECONDS = 3600  # For a removed pool, with no start_timeout.
_COUNTING_KEYS = {"rates", "scheduler_rate"}  # A scheduler that counts no money is not told these.

_KINDS: dict[str, Any] = {
    "identity": Identity,
    "template": Template,
    "policy": Policy,
    "runtime": Runtime,
    "survey": Survey,
    "settings": dict,
    "budget": Budget,
}


def _decoded(props: Props, key: str) -> object:
    """Return a property's value. Its text may differ between releases while that does not."""
    try:
        return loads(props[key], _KINDS[key])
    except (KeyError, TypeError, msgspec.DecodeError):  # It is plain text, or not known yet.
        return props.get(key)


def _explaining(method: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method fail with one message and no traceback, since Pulumi prints all it gets."""

    @functools.wraps(method)
    def explained(self: object, *arguments: Any) -> Any:
        for props in (each for each in arguments if isinstance(each, dict)):
            if isinstance(template := _decoded(props, "template"), Template):
                diagnostics.hide([template.environ, template.dask_config])
        try:
            return method(self, *arguments)
        except Exception as error:
            message = str(error) if isinstance(error, DaskStackError) else diagnostics.report(error)
            diagnostics.logger.debug("%s", diagnostics.describe(error))
            raise (ConfigError if isinstance(error, ConfigError) else DaskStackError)(
                message
            ) from None

    return explained


class Provider(dynamic.ResourceProvider):
    """Replaces a resource when a property in `replaced_by` changes, and updates it likewise."""

    serialize_as_secret_always = False
    replaced_by: ClassVar[tuple[str, ...]] = ("identity",)
    updated_by: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        for name in ("check", "diff", "create", "update", "delete"):
            if not hasattr(method := getattr(cls, name), "__wrapped__"):
                setattr(cls, name, _explaining(method))

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        sys.tracebacklimit = 0  # Pulumi prints a provider's whole traceback as its error.
        startup.hasten_imports()
        diagnostics.start_recording()

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = [key for key in self.replaced_by if _decoded(_olds, key) != _decoded(_news, key)]
        if not replaces and self.is_outdated(_olds):
            replaces = [self.replaced_by[-1]]  # Pulumi needs a property as the cause.
        changed = any(_decoded(_olds, key) != _decoded(_news, key) for key in self.updated_by)
        changes = bool(replaces) or changed or self.needs_repair(_olds)
        return dynamic.DiffResult(changes, replaces, delete_before_replace=True)

    def is_outdated(self, olds: Props) -> bool:
        return False

    def needs_repair(self, olds: Props) -> bool:
        return False


class IdentityProvider(Provider):
    """Creates a cluster's id and keys. It is deleted last, and then sweeps leftovers by label."""

    replaced_by = ("name",)

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        if _olds and isinstance(news["place"], str):  # In a preview it may be unknown.
            try:
                loads(_olds["place"], Place).check_move(loads(news["place"], Place))
            except ConfigError as error:
                return dynamic.CheckResult(news, [dynamic.CheckFailure("place", str(error))])
            news["place"] = _olds["place"]
        elif isinstance(news["place"], str):  # Today's default region is the cluster's for good.
            news["place"] = dumps(backend_for(loads(news["place"], Place)).place)
        return dynamic.CheckResult(news, [])

    def is_outdated(self, olds: Props) -> bool:
        """Return whether a keeper's cluster has ended, so that a new one must replace it."""
        identity = identity_in(olds)
        backend, has_keeper = backend_of(identity), targets.get(identity.target).has_keeper
        return has_keeper and not scheduler_runs(backend.machines(identity))

    def create(self, props: Props) -> dynamic.CreateResult:
        backend = backend_for(loads(props["place"], Place))
        identity = Identity(
            cluster_id=secrets.token_hex(8),
            name=props["name"],
            scope=backend.scope(),
            owner=_owner(),
            created=round(time.time()),
            **asdict(backend.place),
        )
        credentials = certificates.issue(identity.cluster_id)
        made = {"identity": dumps(backend.open(identity)), "credentials": dumps(credentials)}
        return dynamic.CreateResult(identity.cluster_id, props | made)

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend_of(identity).sweep(identity)


class NetworkProvider(Provider):
    """Creates the network that a keeper's machines share."""

    def create(self, props: Props) -> dynamic.CreateResult:
        identity = identity_in(props)
        keeper_backend_of(identity).prepare(identity)
        return dynamic.CreateResult(identity.cluster_id, props)

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend_of(identity).sweep(identity)  # A leftover would block deleting the network.


class SchedulerProvider(Provider):
    """Starts and ends the scheduler of a target that has a keeper."""

    replaced_by = ("identity", "template")

    def is_outdated(self, olds: Props) -> bool:
        return versions.has_moved_on(loads(olds["runtime"], Runtime))

    def create(self, props: Props) -> dynamic.CreateResult:
        identity, template = identity_in(props), loads(props["template"], Template)
        policy = loads(props["policy"], Policy)
        backend = keeper_backend_of(identity)
        image, manifest = backend.inspect(template.image, backend.architecture(None))
        directory = os.environ.get(paths.CALLER_VARIABLE) or str(paths.working_directory())
        runtime = Runtime(
            endpoint=backend.endpoint(template),
            manifest=manifest,
            image=image,
            policy=policy,
            python=sys.executable,
            working_directory=directory,
        )
        self.delete("", props)  # An interrupted create may have left machines behind.
        backend.record_deadline(identity, policy.deadline)
        machine, runtime = backend.launch_scheduler(identity, template, runtime)
        return dynamic.CreateResult(machine, props | {"runtime": dumps(runtime)})

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend = keeper_backend_of(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, backend.machines(identity))


class WorkerPoolProvider(Provider):
    """Starts the keeper, which starts the workers. The scheduler decides their number."""

    replaced_by = ("identity", "runtime")
    updated_by = ("template", "pools")

    def needs_repair(self, olds: Props) -> bool:
        identity = identity_in(olds)
        return not keeper_backend_of(identity).keeper_runs(identity)

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(self._start_keeper(props).identity.cluster_id, props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        config = self._start_keeper(_news)
        route = Route(config.runtime.endpoint, config.template.keys)
        wanted = {pool: generation(template) for pool, template in config.templates.items()}
        await_generations(route, wanted, config.policy)
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend = keeper_backend_of(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, [m for m in backend.machines(identity) if m.role == "worker"])

    def _start_keeper(self, props: Props) -> KeeperConfig:
        config = KeeperConfig(
            identity=identity_in(props),
            template=loads(props["template"], Template),
            policy=loads(props["policy"], Policy),
            runtime=loads(props["runtime"], Runtime),
            pools=loads(props.get("pools", "{}"), dict[str, Template]),
        )
        keeper_backend_of(config.identity).start_keeper(config)
        return config


class SettingsProvider(Provider):
    """Keeps the settings in the state, and tells a live scheduler which of them changed."""

    replaced_by = ("identity", "runtime")
    updated_by = ("settings", "policy")

    def needs_repair(self, olds: Props) -> bool:
        stored = loads(olds["policy"], Policy)
        return _as_told(stored, olds) != stored

    def create(self, props: Props) -> dynamic.CreateResult:
        # They differ only if an earlier, interrupted `up` made the scheduler.
        self._tell_scheduler(loads(props["runtime"], Runtime).policy, props)
        return dynamic.CreateResult(identity_in(props).cluster_id, props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        self._tell_scheduler(loads(_olds["policy"], Policy), _news)
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Props) -> None:
        backend_of(identity_in(_props))  # This refuses the wrong account first.

    def _tell_scheduler(self, before: Policy, props: Props) -> None:
        identity, policy = identity_in(props), loads(props["policy"], Policy)
        changes, route = policy.changes_since(_as_told(before, props)), route_in(props)
        if loads(props["runtime"], Runtime).manifest.node_version < 4:
            changes = {key: value for key, value in changes.items() if key not in _COUNTING_KEYS}
        if "deadline" in changes:
            backend_of(identity).check_new_deadline(policy)
        if changes:
            route.call_until("policy", changes, timeout=policy.connect_timeout)
            backend_of(identity).record_deadline(identity, policy.deadline)
        _await_departures(route, before, policy)


def _as_told(stored: Policy, props: Props) -> Policy:
    """Return a stored policy without the groups that an interrupted `up` began to remove."""
    with suppress(DaskStackError):
        if stored.pools or stored.fallback:
            live = route_in(props).call("report", None, Report, CALL_SECONDS).policy.by_pool
            kept = {name: its for name, its in stored.by_pool.items() if name in live}
            return stored.with_pools(
                {name: replace(its, fallback=live[name].fallback) for name, its in kept.items()}
            )
    return stored


def _await_departures(route: Route, before: Policy, after: Policy) -> None:
    """Wait until groups that are about to be deleted have drained. If they cannot, keep them."""
    removed = before.pools.keys() - after.pools.keys()
    spot_only = [
        name
        for name, its in after.by_pool.items()
        if not its.fallback and before.by_pool.get(name, its).fallback
    ]
    stems = tuple(Group(name, fallback=True).stem for name in spot_only)

    def have_left(report: Report) -> bool:
        leaving = any(machine.startswith(stems) for machine in report.machines)
        return not leaving and not removed & report.pools.keys()

    if not (names := ", ".join([*sorted(removed), *spot_only])):
        return
    try:
        route.call_until("report", None, after.start_timeout or LONGEST_DRAIN_SECONDS, have_left)
    except DaskStackError:
        route.call_until("policy", before.changes_since(after), before.connect_timeout)
        raise DaskStackError(
            f"Machines of pool {names} did not leave within start_timeout, so they are kept. "
            "They may be busy, or hold data that has nowhere to go. See `daskstack status`."
        ) from None


def await_generations(route: Route, wanted: dict[str, str], policy: Policy) -> None:
    """Wait until the scheduler has seen new templates. Until then, old workers pass for ready."""

    def are_seen(report: Report) -> bool:
        seen = {name: its.generation for name, its in report.pools.items()}
        seen[DEFAULT_POOL] = report.generation
        # It hears of a new pool, and that one is removed, only afterwards.
        return report.pool_answers and all(seen[n] == wanted[n] for n in seen.keys() & wanted)

    route.call_until("report", None, policy.connect_timeout, are_seen)


def route_in(props: Props) -> Route:
    return Route(loads(props["runtime"], Runtime).endpoint, loads(props["keys"], Keys))


def identity_in(props: Props) -> Identity:
    return loads(props["identity"], Identity)


def _owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
