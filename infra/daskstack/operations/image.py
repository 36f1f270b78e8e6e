"""Builds an image, and stores it where the target's machines can pull it."""

import re

from daskstack import targets
from daskstack.engine import state
from daskstack.engine.store import exclusive, for_new_stack
from daskstack.errors import ConfigError, DaskStackError
from daskstack.images import build as images
from daskstack.model import versions
from daskstack.model.cluster import REGISTRY_FOR
from daskstack.model.codec import dumps
from daskstack.operations import plain_pulumi
from daskstack.settings import schema, text
from daskstack.settings.models import ImageSpec
from daskstack.settings.schema import Settings
from daskstack.system import progress
from daskstack.targets.protocol import Backend, Registry

PATIENCE_SECONDS = 300


def build_from(given: list[Settings], push: bool, stack: str | None, arch: str | None) -> str:
    """Build an image for these settings, over those of `stack`. Returns its pinned reference."""
    config = plain_pulumi.StackConfig(stack) if stack else None
    stored = text.from_stack_config(config.read()) if config else {}
    first = next(name for name, model in schema.MODELS.items() if issubclass(model, ImageSpec))
    checked = schema.validate(schema.merge({"target": first}, stored, *given))
    if not (spec := schema.image_settings(checked)):
        advice = "Set container_runtime" if isinstance(checked, ImageSpec) else f"Try {first}"
        raise ConfigError(f"target {checked.target} runs no image. {advice}.")
    backend = targets.backend_for(spec.place)
    # Only a target with a registry is asked, so that pushing needs no Docker engine.
    if not arch and isinstance(backend, Registry):
        arch = backend.architecture(spec)
    arch = arch or versions.this_environment().architecture
    reference = build(backend.complete(spec), backend, arch, push).reference
    if config:
        config.set("image", reference)
        progress.say(f"It is now the image of stack {stack}.")
    return reference


def build(
    spec: ImageSpec, backend: Backend, architecture: str, push: bool, fresh: bool = False
) -> images.Image:
    if not isinstance(backend, Registry):
        return images.build(spec, architecture, push, fresh)
    images.resolve(spec, architecture)  # A bad requirement must create no registry.
    registry = spec.registry or backend.repository() or _create_registry(backend, spec.tags)
    spec = spec.model_copy(update={"registry": registry})
    return images.build(spec, architecture, True, fresh, backend.login)


def _create_registry(backend: Registry, tags: dict[str, str]) -> str:
    """Create the repository. It outlives clusters, so it is a stack of its own."""
    place, account = backend.place, backend.account()
    name = re.sub(r"[^\w-]", "-", f"registry-{account.rpartition(':')[2]}-{place.region}")[:63]
    with exclusive(name, PATIENCE_SECONDS), progress.step(f"Creating {name}") as show:
        if not backend.repository():
            if not (stack := state.find(name, secrets=False)):
                stack = state.Stack(name, for_new_stack("the registry"), {})
                state.create(stack)
            engine = stack.engine()
            settings = {REGISTRY_FOR: dumps([place, account]), "target": place.target}
            settings["tags"] = dumps(tags)
            engine.configure(name, settings, stack.secrets_provider)
            engine.deploy("up", name, show, "--refresh")
    if not (repository := backend.repository()):
        raise DaskStackError(f"{name} was created, but is not listed yet. Try again.")
    progress.say(f"Images go to {repository}, which stays. To remove it: daskstack destroy {name}")
    return repository
