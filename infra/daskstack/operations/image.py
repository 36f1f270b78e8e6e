"""Builds an image, and stores it where the target's machines can pull it."""

from collections.abc import Callable
from functools import partial

from daskstack import targets
from daskstack.errors import ConfigError
from daskstack.images import build as images
from daskstack.model import versions
from daskstack.model.cluster import Manifest
from daskstack.operations import account_stacks, plain_pulumi
from daskstack.settings import schema, text
from daskstack.settings.models import ImageSpec
from daskstack.settings.schema import Settings
from daskstack.system import progress
from daskstack.targets.protocol import Backend, Registry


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
    spec: ImageSpec,
    backend: Backend,
    architecture: str,
    push: bool,
    fresh: bool = False,
    on_long_build: Callable[[str, Manifest], None] = lambda registry, manifest: None,
) -> images.Image:
    """Build an image. On a cloud, `on_long_build` is called before any package is installed."""
    if not isinstance(backend, Registry):
        return images.build(spec, architecture, push, fresh)
    images.resolve(spec, architecture)  # A bad requirement must create no registry.
    registry = spec.registry or backend.repository()
    registry = registry or account_stacks.create_registry(backend, spec.tags)
    spec = spec.model_copy(update={"registry": registry})
    return images.build(
        spec, architecture, True, fresh, backend.login, partial(on_long_build, registry)
    )
