"""Builds the image that a spec describes, doing only what is not done already."""

import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from daskstack import targets
from daskstack.errors import ConfigError, DaskStackError
from daskstack.images import (
    additions,
    docker_engine,
    layers,
    projects,
    shipped_files,
    source_changes,
    uv,
)
from daskstack.images.builders import Builder, EngineBuilder
from daskstack.images.lock import Lock, lock
from daskstack.images.requirements import Platform
from daskstack.model import labels, versions
from daskstack.model.cluster import NODE_VERSION, Manifest
from daskstack.model.codec import dumps
from daskstack.settings.models import ImageSpec
from daskstack.system import paths, progress


@dataclass(frozen=True)
class Image:
    """Names a built image in two ways."""

    reference: str  # What Docker runs.
    tagged: str  # The same with its tag, by which `is_built` knows it.


def is_built(reference: str) -> bool:
    return bool(re.search(r":env-[0-9a-f]{16}@", reference))


def resolve(spec: ImageSpec, architecture: str, fresh: bool = False) -> Lock:
    default = ("current", "gpu") if spec.has_gpus else ("current",)
    sources = [*(spec.requirements or default), *targets.get(spec.target).node_requirements]
    return lock(sources, Platform(architecture), fresh)


def build(
    spec: ImageSpec,
    architecture: str,
    push: bool,
    fresh: bool = False,
    login: Callable[[str], tuple[str, str] | None] = lambda registry: None,
) -> Image:
    if push and not spec.registry:
        raise ConfigError("There is nowhere to push to. Add -c registry=HOST/REPOSITORY.")
    with progress.step("Preparing the image") as show:
        show("resolving packages")
        locked = resolve(spec, architecture, fresh)
        base = spec.base_image or shipped_files.default_base()
        builder: Builder
        if spec.registry and push and not _only_in_engine(base):
            from daskstack.images.registry import RegistryBuilder

            builder = RegistryBuilder(base, architecture, spec.registry, login, show)
        else:
            builder = EngineBuilder(base, architecture)
        tag, digest = _assemble(builder, locked, _manifest(builder, locked, base), show)
        repository = builder.repository
        if spec.registry and push and isinstance(builder, EngineBuilder):
            show(f"pushing to {spec.registry}")
            repository = spec.registry
            digest = builder.push(tag, repository, login(repository.partition("/")[0]))
    source_changes.remember(digest, locked.projects)
    if "current" in (spec.requirements or ["current"]):
        additions.remember(digest)
    _report(locked)
    return Image(f"{repository}@{digest}" if push else digest, f"{repository}:{tag}@{digest}")


def _only_in_engine(base: str) -> bool:
    """Return whether a base image was never pushed, so that only Docker can read it."""
    with suppress(DaskStackError):
        if image := docker_engine.find(base):
            # Newer engines give every image a digest, so a bare name counts too.
            return not image.get("RepoDigests") or not {"/", "@"}.intersection(base)
    return False


def _manifest(builder: Builder, locked: Lock, base: str) -> Manifest:
    # Official images say this. With any other, a node checks its Python when it starts.
    python = dict(e.split("=", 1) for e in builder.base_environment).get("PYTHON_VERSION")
    if python and versions.minor(python) != shipped_files.PYTHON:
        raise ConfigError(
            f"base_image: {base} has Python {python}, but this client has {shipped_files.PYTHON}. "
            "Use a base with the same minor version, or leave base_image out."
        )
    watched = {name: locked.versions[name] for name in versions.WATCHED if name in locked.versions}
    return Manifest(
        versions=watched | {"python": python or shipped_files.PYTHON},
        architecture=locked.platform.architecture,
        node_version=NODE_VERSION,
    )


def _assemble(
    builder: Builder, locked: Lock, manifest: Manifest, show: progress.Detail
) -> tuple[str, str]:
    own = projects.daskstack_files()
    for project in locked.projects:
        own = layers.walk(project.folder) | own
    pins = [line for line in locked.path.read_text().splitlines() if not line.startswith("#")]
    packages = _tag(
        "packages",
        builder.base_digest,
        shipped_files.PYTHON,
        shipped_files.DOCKERFILE.read_text(),
        *pins,
    )
    tag = _tag("env", packages, layers.digest(own))
    if digest := builder.find(tag):
        return tag, digest
    with tempfile.TemporaryDirectory(dir=paths.cache(), prefix="build-") as work:
        if not builder.find(packages):
            show(f"installing {len(locked.versions)} packages")
            _install(locked, Path(work, "site"))
            layers.write_packages(Path(work, "site"), Path(work, "packages.tar"))
            size = Path(work, "packages.tar").stat().st_size
            show(f"storing {size / 1e6:,.0f} MB in the image {builder.repository}")
            builder.add_packages(Path(work, "packages.tar"), packages)
        show(f"adding {', '.join([*(project.name for project in locked.projects), 'daskstack'])}")
        layers.write_project(own, manifest, Path(work, "project.tar"))
        marks = {labels.MANIFEST: dumps(manifest)}
        return tag, builder.add_project(Path(work, "project.tar"), packages, tag, marks)


def _tag(kind: str, *inputs: str) -> str:
    return f"{kind}-{hashlib.sha256(dumps(inputs).encode()).hexdigest()[:16]}"


def _install(locked: Lock, site: Path) -> None:
    options = ["--no-deps", "--require-hashes", "--target", str(site), *locked.platform.uv_options]
    try:
        uv.run("pip", "install", "-r", locked.path, *options, index=locked.index)
    except uv.UvError as error:
        raise ConfigError(
            f"Cannot install {locked.path} for linux/{locked.platform.architecture}:"
            f"\n{error}\nPin a version that has a wheel, or put that package in base_image."
        ) from None


def _report(locked: Lock) -> None:
    progress.say(f"Lock: {locked.path}")
    by_reason = defaultdict(list)
    for name, why in locked.left_out.items():
        by_reason[why].append(name)
    for why, names in by_reason.items():
        progress.say(f"Left out ({why}): {', '.join(names)}")
