"""The component that users put into their own programs."""

import re
from typing import Any

import pulumi
from msgspec.structs import asdict
from pulumi import Output

from daskstack import spec
from daskstack.components import kept, resources
from daskstack.contracts import (
    FORMAT,
    Credentials,
    Identity,
    Role,
    Runtime,
    dumps,
    loads,
    timestamp,
)
from daskstack.errors import ConfigError

OUTPUTS = (
    "format",
    "cluster_id",
    "target",
    "scheduler_address",
    "deadline",
    "image",
    "versions",
    "tls",
)
_DECLARE = {"local": kept.declare_local, "docker": kept.declare_docker}


class DaskCluster(pulumi.ComponentResource):
    """A Dask cluster. Any setting but `target` may be, or hold, another resource's output."""

    format: Output[int]
    cluster_id: Output[str]
    target: Output[str]
    scheduler_address: Output[str]
    deadline: Output[str | None]
    image: Output[str | None]
    versions: Output[dict[str, str]]
    tls: Output[dict[str, str]]

    def __init__(
        self, name: str, opts: pulumi.ResourceOptions | None = None, **settings: Any
    ) -> None:
        spec.check_name(name)
        given = spec.merge(spec.normalise(settings))
        if _is_deferred(given.get("target")):
            raise ConfigError("target is an Output, but it decides what is declared. Give text.")
        # What is known now is checked now, so that bad input creates nothing.
        known = {key: value for key, value in given.items() if not _is_deferred(value)}
        early = spec.validate(known)
        if "image" in known or "image" not in given:
            _require_digest(early, name)
        super().__init__("daskstack:index:DaskCluster", name, None, opts)

        resolved = Output.unsecret(Output.from_input(given)).apply(spec.normalise)
        checked = resolved.apply(lambda values: _require_digest(spec.validate(values), name))
        child = pulumi.ResourceOptions(parent=self)
        record = resources.Identity(name, child, name=name, target=early.target)
        identity = record.identity.apply(lambda text: loads(text, Identity))
        credentials = record.credentials.apply(lambda text: loads(text, Credentials))
        policy = Output.all(checked, identity).apply(lambda x: x[0].policy(x[1].created))

        def template(role: Role) -> Output[str]:
            both = Output.all(checked, credentials)
            return both.apply(lambda x: dumps(x[0].template(role, getattr(x[1], role))))

        plan = kept.Blueprint(
            name=name,
            parent=self,
            identity=record.identity,
            policy=policy.apply(dumps),
            scheduler=template("scheduler"),
            worker=template("worker"),
        )
        declared = _DECLARE[early.target](plan)
        resources.Settings(
            name,
            child,
            identity=plan.identity,
            policy=plan.policy,
            runtime=declared,
            keys=credentials.apply(lambda all_keys: dumps(all_keys.client)),
            settings=Output.secret(resolved.apply(dumps)),
        )

        runtime = declared.apply(lambda text: loads(text, Runtime))
        self.format = Output.from_input(FORMAT)
        self.cluster_id = identity.apply(lambda value: value.cluster_id)
        self.target = Output.from_input(early.target)
        self.scheduler_address = runtime.apply(lambda value: value.endpoint.address)
        self.deadline = policy.apply(lambda value: timestamp(value.deadline))
        self.image = runtime.apply(lambda value: value.image)
        self.versions = runtime.apply(lambda value: value.manifest.versions)
        self.tls = credentials.apply(lambda value: asdict(value.client))
        self.register_outputs({key: getattr(self, key) for key in OUTPUTS})


def _is_deferred(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_deferred, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Output)


def _require_digest(checked: spec.Spec, name: str) -> spec.Spec:
    if isinstance(checked, spec.ImageSpec) and not re.search(
        r"(^|@)sha256:[0-9a-f]{64}$", checked.image or ""
    ):
        has = f"{checked.image} is a tag, which can move" if checked.image else "none is set"
        raise ConfigError(
            f"image: target {checked.target} needs a digest, and {has}. "
            f"Build and set one with: daskstack image build --stack {name}"
        )
    return checked
