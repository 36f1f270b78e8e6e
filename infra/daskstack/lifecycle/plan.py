"""What `up` would do: given settings merged over stored ones, and checked. It changes nothing."""

from dataclasses import dataclass

from msgspec.structs import asdict

from daskstack import control, progress, spec, versions
from daskstack.backends import backend_for
from daskstack.errors import ConfigError
from daskstack.lifecycle.state import Stack
from daskstack.spec import ImageSpec, Settings, Spec

_BUILD_SETTINGS = ("requirements", "base_image", "registry")


@dataclass
class Plan:
    settings: Settings
    spec: Spec
    live: Stack | None
    checks: list[str]

    @property
    def needs_build(self) -> bool:
        return isinstance(self.spec, ImageSpec) and not self.spec.image

    def use_image(self, reference: str) -> None:
        self.settings = self.settings | {"image": reference}
        self.spec = spec.validate(self.settings)

    def pin_image(self) -> None:
        if isinstance(self.spec, ImageSpec) and self.spec.image:
            from daskstack.backends import docker_engine

            self.use_image(docker_engine.pin(self.spec.image))

    def scheduler_changes(self) -> list[str]:
        """What is changing that a live scheduler cannot take."""
        assert self.live
        before = self.live.scheduler_template
        old, new = asdict(before), asdict(self.spec.template("scheduler", before.keys))
        changed = [name for name in new if new[name] != old[name]]
        return changed + ["Dask or Python"] * versions.has_moved_on(self.live.runtime)


def make_plan(stack: Stack | None, given: list[Settings], rebuild: bool = False) -> Plan:
    live = stack if stack and stack.is_live() else None
    stored, asked = stack.settings if stack else {}, spec.merge(*given)
    if stack and stack.has("Identity"):
        target = stack.identity.target
        stored = stored | {"target": target}
        if (wanted := spec.merge(stored, *given).get("target", "local")) != target:
            if live:
                raise ConfigError(
                    f"target cannot change from {target} to {wanted} while {live.name} is up. "
                    "Destroy it first, or use another name."
                )
            stored = {}
    settings = spec.merge(stored, *given)
    checked = spec.validate(settings)
    if isinstance(checked, ImageSpec):
        image = choose_image(checked, stored, asked, keep=bool(live), rebuild=rebuild)
        settings = spec.merge(settings, {"image": image})
        checked = spec.validate(settings)
    if live:
        control.require_future_deadline(checked.policy(live.identity.created))
    return Plan(settings, checked, live, backend_for(checked.target).preflight(checked))


def choose_image(
    merged: ImageSpec, stored: Settings, asked: Settings, keep: bool, rebuild: bool
) -> str | None:
    """The image stays unless an image setting changes. None means that one must be built."""
    from daskstack.images import is_built

    before, image = stored.get("image", ""), merged.image
    tag = before.rpartition("@")[0]
    users_tag = ":" in tag.rpartition("/")[2] and not is_built(before)
    if "image" in asked:
        if unused := [key for key in _BUILD_SETTINGS if key in asked]:
            progress.warn(f"image is set, so {', '.join(unused)} serves only `image build`.")
        same_tag = users_tag and tag in (image, f"{image}:latest")
        return before if same_tag and keep and not rebuild else image
    if not image:
        return None
    old = spec.validate(stored)
    if any(getattr(old, key) != getattr(merged, key) for key in _BUILD_SETTINGS):
        return None
    if is_built(before):
        gains_gpu = bool(merged.worker_gpu) != bool(old.worker_gpu) and not merged.requirements
        return image if keep and not rebuild and not gains_gpu else None
    if users_tag and (rebuild or not keep):
        return str(tag)
    return None if rebuild else image
