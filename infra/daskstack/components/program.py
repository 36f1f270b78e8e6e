"""The Pulumi program. It declares one DaskCluster from the stack's config."""

import pulumi
from pulumi.runtime import config as stack_config

from daskstack.components.dask_cluster import OUTPUTS, DaskCluster
from daskstack.errors import ConfigError
from daskstack.model import targets
from daskstack.model.cluster import (
    FORMAT,
    PROJECT,
    REGISTRY_FOR,
    SHARED_FOR,
    Part,
    Place,
)
from daskstack.model.codec import dumps, loads
from daskstack.settings import text
from daskstack.settings.schema import SECRETS
from daskstack.system import startup


def main() -> None:
    startup.hasten_imports()
    # pulumi.Config cannot list its keys, and a key that nobody asks for would be ignored.
    config = stack_config.get_config_env() | stack_config.CONFIG.get()
    if wanted := config.get(f"{PROJECT}:{REGISTRY_FOR}"):
        return _declare_registry(*loads(wanted, tuple[Place, str]), _tags(config))
    if wanted := config.get(f"{PROJECT}:{SHARED_FOR}"):
        return _declare_shared(*loads(wanted, tuple[Part, Place, str]), _tags(config))
    for key in SECRETS:
        if f"{PROJECT}:{key}" in config and not stack_config.is_config_secret(f"{PROJECT}:{key}"):
            pulumi.warn(
                f"{key} is stored as plain text in the stack's config and history. "
                f"Set it with: pulumi config set --secret --path {key}.NAME"
            )
    try:
        cluster = DaskCluster(pulumi.get_stack(), **text.from_stack_config(config))
    except ConfigError as error:
        raise pulumi.RunError(str(error)) from None
    for name in OUTPUTS:
        pulumi.export(name, getattr(cluster, name))


def _tags(config: dict[str, str]) -> dict[str, str]:
    return loads(config.get(f"{PROJECT}:tags", "{}"), dict[str, str])


def _declare_shared(part: Part, place: Place, account: str, tags: dict[str, str]) -> None:
    target = targets.get(place.target)
    after = pulumi.ResourceOptions(
        depends_on=target.load(target.shared)(part, place, account, tags)
    )
    guard = target.load(target.guard)("shared", after, shared=dumps([part, place]))
    pulumi.export("format", FORMAT)
    pulumi.export("target", place.target)
    pulumi.export("shared", guard.id.apply(lambda _: dumps([part, place])))


def _declare_registry(place: Place, account: str, tags: dict[str, str]) -> None:
    target = targets.get(place.target)
    pulumi.export("format", FORMAT)
    pulumi.export("target", place.target)
    repository = target.load(target.registry)(place, account, tags)
    # The guard depends on the repository through its input, and so is deleted first.
    held = repository.apply(lambda _: dumps([None, place]))
    target.load(target.guard)("registry", pulumi.ResourceOptions(), shared=held)
    pulumi.export("registry", repository)
