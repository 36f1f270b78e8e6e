"""Dynamic providers. State refers to these classes by import path, so they never move.

Every property is JSON text, because Pulumi would turn integers into floats.
"""

import getpass
import os
import secrets
import sys
import time
from typing import Any, ClassVar

from msgspec.structs import asdict
from pulumi import dynamic

from daskstack import control, paths, versions
from daskstack.backends import backend_for, backend_of
from daskstack.backends.kept import free_endpoint, kept_backend_of
from daskstack.components import certificates
from daskstack.contracts import (
    SCHEDULER,
    Identity,
    KeeperConfig,
    Keys,
    Policy,
    Runtime,
    Template,
    dumps,
    loads,
    scheduler_runs,
)
from daskstack.labels import generation

Props = dict[str, Any]


class _Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False
    replaced_by: ClassVar[tuple[str, ...]] = ("identity",)
    updated_by: ClassVar[tuple[str, ...]] = ()

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        sys.tracebacklimit = 0  # Pulumi prints a provider's whole traceback as its error.

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = [key for key in self.replaced_by if _olds.get(key) != _news.get(key)]
        replaces = replaces or self.outdated(_olds)
        changed = any(_olds.get(key) != _news.get(key) for key in self.updated_by)
        changes = bool(replaces) or changed or self.needs_repair(_olds)
        return dynamic.DiffResult(changes, replaces, delete_before_replace=True)

    def outdated(self, olds: Props) -> list[str]:
        return []

    def needs_repair(self, olds: Props) -> bool:
        return False


class IdentityProvider(_Provider):
    """Made first and deleted last. Its delete sweeps by label, so strays go too."""

    replaced_by = ("name", "target")

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        if _olds and _olds["target"] != news["target"]:
            reason = (
                f"target cannot change from {_olds['target']} to {news['target']}. "
                "Destroy the cluster first, or use another name."
            )
            return dynamic.CheckResult(news, [dynamic.CheckFailure("target", reason)])
        return dynamic.CheckResult(news, [])

    def outdated(self, olds: Props) -> list[str]:
        """A cluster that has ended is cleared, and a new one takes its place."""
        identity = _identity(olds)
        return [] if scheduler_runs(backend_of(identity).machines(identity)) else ["name"]

    def create(self, props: Props) -> dynamic.CreateResult:
        cluster_id = secrets.token_hex(8)
        identity = Identity(
            cluster_id=cluster_id,
            name=props["name"],
            target=props["target"],
            scope=backend_for(props["target"]).scope(),
            owner=_owner(),
            created=round(time.time()),
            folder=str(paths.cluster_folder(cluster_id)),
        )
        kept_backend_of(identity).open(identity)
        credentials = certificates.issue(cluster_id)
        made = {"identity": dumps(identity), "credentials": dumps(credentials)}
        return dynamic.CreateResult(cluster_id, props | made)

    def delete(self, _id: str, _props: Props) -> None:
        identity = _identity(_props)
        backend_of(identity).sweep(identity)


class NetworkProvider(_Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        identity = _identity(props)
        kept_backend_of(identity).prepare(identity)
        return dynamic.CreateResult(identity.cluster_id, props)

    def delete(self, _id: str, _props: Props) -> None:
        identity = _identity(_props)
        backend_of(identity).sweep(identity)  # A stray would keep the network in use.


class SchedulerProvider(_Provider):
    replaced_by = ("identity", "template")

    def outdated(self, olds: Props) -> list[str]:
        runtime = loads(olds["runtime"], Runtime)
        return ["template"] if versions.has_moved_on(runtime) else []

    def create(self, props: Props) -> dynamic.CreateResult:
        identity, template = _identity(props), loads(props["template"], Template)
        policy = loads(props["policy"], Policy)
        backend = kept_backend_of(identity)
        image, manifest = backend.inspect(template.image)
        runtime = Runtime(
            endpoint=free_endpoint(),
            manifest=manifest,
            image=image,
            policy=policy,
            python=sys.executable,
            working_directory=os.environ.get(paths.CALLER_VARIABLE)
            or str(paths.working_directory()),
        )
        self.delete("", props)  # An interrupted create may have left machines behind.
        backend.record_deadline(identity, policy.deadline)
        machine = backend.launch(identity, SCHEDULER, template, policy, runtime)
        return dynamic.CreateResult(machine, props | {"runtime": dumps(runtime)})

    def delete(self, _id: str, _props: Props) -> None:
        identity = _identity(_props)
        backend = kept_backend_of(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, backend.machines(identity))


class WorkerPoolProvider(_Provider):
    """All workers, however many there are by now. The scheduler owns their number."""

    replaced_by = ("identity", "runtime")
    updated_by = ("template",)

    def needs_repair(self, olds: Props) -> bool:
        identity = _identity(olds)
        return not kept_backend_of(identity).keeper_runs(identity)

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(self._start_keeper(props).identity.cluster_id, props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        config = self._start_keeper(_news)
        wanted = generation(config.template)
        control.call_until(
            config.runtime.endpoint,
            config.template.keys,
            "report",
            None,
            timeout=config.policy.connect_timeout,
            done=lambda report: report.generation == wanted and report.pool_answers,
        )
        return dynamic.UpdateResult(_news)

    def delete(self, _id: str, _props: Props) -> None:
        identity = _identity(_props)
        backend = kept_backend_of(identity)
        backend.stop_keeper(identity)
        backend.terminate(identity, [m for m in backend.machines(identity) if m.role == "worker"])

    def _start_keeper(self, props: Props) -> KeeperConfig:
        config = KeeperConfig(
            identity=_identity(props),
            template=loads(props["template"], Template),
            policy=loads(props["policy"], Policy),
            runtime=loads(props["runtime"], Runtime),
        )
        kept_backend_of(config.identity).start_keeper(config)
        return config


class SettingsProvider(_Provider):
    """Keeps the settings in the state, and tells a live scheduler which of them changed."""

    replaced_by = ("identity", "runtime")
    updated_by = ("settings", "policy")

    def create(self, props: Props) -> dynamic.CreateResult:
        # They differ only if an earlier, interrupted `up` made the scheduler.
        self._tell_scheduler(loads(props["runtime"], Runtime).policy, props)
        return dynamic.CreateResult(_identity(props).cluster_id, props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        self._tell_scheduler(loads(_olds["policy"], Policy), _news)
        return dynamic.UpdateResult(_news)

    def _tell_scheduler(self, before: Policy, props: Props) -> None:
        identity, policy = _identity(props), loads(props["policy"], Policy)
        # Only what changed, so that an unrelated `up` does not undo a `scale`.
        changes = dict(asdict(policy).items() - asdict(before).items())
        if changes.keys() & {"minimum", "maximum"}:
            changes |= {"minimum": policy.minimum, "maximum": policy.maximum}
        if "deadline" in changes:
            control.require_future_deadline(policy)
        if changes:
            endpoint, keys = loads(props["runtime"], Runtime).endpoint, loads(props["keys"], Keys)
            control.call_until(endpoint, keys, "policy", changes, timeout=policy.connect_timeout)
            kept_backend_of(identity).record_deadline(identity, policy.deadline)


def _identity(props: Props) -> Identity:
    return loads(props["identity"], Identity)


def _owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
