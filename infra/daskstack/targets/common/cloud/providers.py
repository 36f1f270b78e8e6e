"""The dynamic resources of a cloud cluster. Types and names are part of the stored format."""

import json
import os
from contextlib import suppress
from typing import cast

from msgspec.structs import replace
from pulumi import Output, dynamic

from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import targets
from daskstack.model.cluster import Part, Place, Policy
from daskstack.model.codec import dumps, loads
from daskstack.model.machines import Group, Template, scheduler_runs
from daskstack.model.survey import Survey
from daskstack.providers.base import (
    DynamicResource,
    Props,
    Provider,
    StoredInputs,
    await_generations,
    identity_in,
    route_in,
)
from daskstack.settings import schema
from daskstack.targets.common.cloud.backend import CloudBackend
from daskstack.targets.common.cloud.inventory import Tier
from daskstack.targets.common.cloud.settings import CloudSpec
from daskstack.targets.common.errors import ForbiddenError
from daskstack.targets.common.protocol import NO_CAPACITY_VARIABLE, Sharing, backend_for, backend_of

STORED_IN = "daskstack.components.cloud_providers"


class SurveyProvider(StoredInputs, stored_in=STORED_IN):
    """Surveys the cloud. It does so in `check`, which runs in previews and sees the last survey."""

    updated_by = ("survey",)

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        if not isinstance(news["settings"], str):
            return dynamic.CheckResult(news | {"survey": news["settings"]}, [])  # Both are unknown.
        checked = cast(CloudSpec, schema.validate(json.loads(news["settings"])))
        before = loads(_olds["survey"], Survey) if _olds else None
        backend = cast(CloudBackend, backend_for(before.place if before else checked.place))
        move = bool(os.environ.get(NO_CAPACITY_VARIABLE))
        survey = backend.surveyor.survey(checked, before, move)
        _require_shared_parts(survey, checked)
        return dynamic.CheckResult(news | {"survey": dumps(survey)}, [])


def _require_shared_parts(survey: Survey, spec: CloudSpec) -> None:
    place = survey.place
    found = {Part.NETWORK: survey.shared_network, Part.IDENTITY: survey.shared_roles}
    if missing := [part for part in spec.share if not found[part]]:
        project = f" -c gcp_project={place.project}" if place.project else ""
        raise ConfigError(
            f"share: {place.region} has no shared {missing[0]} yet. Create it with: "
            f"daskstack share -c share={','.join(missing)} -c target={place.target} "
            f"-c region={place.region}{project}"
        )


class LaunchProvider(StoredInputs, stored_in=STORED_IN):
    """Holds what the scheduler was started with, so that only a new template replaces it."""

    replaced_by = ("identity", "template")

    def create(self, props: Props) -> dynamic.CreateResult:
        template, policy = loads(props["template"], Template), loads(props["policy"], Policy)
        backend = backend_of(identity := identity_in(props))
        _, manifest = backend.inspect(template.image, props["architecture"])
        made = {"manifest": dumps(manifest), "spent": "0"}
        if policy.is_priced:
            with suppress(*[] if policy.max_cost else [DaskStackError]):  # Only a cap relies on it.
                made["spent"] = dumps(backend.spent(identity))
        return super().create(props | made)


class SweeperProvider(StoredInputs, stored_in=STORED_IN):
    """Deletes leftovers by label, before they can block deleting the resources it depends on."""

    def delete(self, _id: str, _props: Props) -> None:
        identity = identity_in(_props)
        backend = cast(CloudBackend, backend_of(identity))
        backend.inventory.clear(identity, {Tier.MACHINES, Tier(_props["tier"])})
        if not backend.store(identity).exists():  # Its records are in logs, which go next.
            backend.save_records(identity)


class SchedulerProvider(StoredInputs, stored_in=STORED_IN):
    """Records the scheduler's address, and refuses to update a cluster that has ended."""

    replaced_by = ("identity", "template", "runtime")

    def needs_repair(self, olds: Props) -> bool:
        identity = identity_in(olds)
        return not scheduler_runs(backend_of(identity).machines(identity))

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        name = identity_in(_olds).name
        raise DaskStackError(
            f"Cluster {name} has ended. Destroy it first, or run `daskstack up {name}`, which does."
        )


class FirstWorkersProvider(StoredInputs):
    """Launches a new cluster's workers, on a cloud whose provider cannot."""

    def create(self, props: Props) -> dynamic.CreateResult:
        _start_workers(props)
        return super().create(props)


def _start_workers(props: Props) -> None:
    backend = cast(CloudBackend, backend_of(identity := identity_in(props)))
    for name, its in loads(props["policy"], Policy).by_pool.items():
        if its.minimum:
            # This only saves time. The scheduler starts what is missing, or says why it cannot.
            with suppress(DaskStackError):
                backend.start_workers(identity, Group(name), its.minimum)


class WorkerPoolProvider(StoredInputs, stored_in=STORED_IN):
    """Starts and changes workers where the cloud's provider cannot, and waits for a change."""

    replaced_by = ("identity", "runtime")
    updated_by = ("generations",)

    def create(self, props: Props) -> dynamic.CreateResult:
        _start_workers(props)  # After a setback, or for a scheduler that replaces another.
        return super().create(props)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        identity, before = identity_in(_news), json.loads(_olds["changes"])
        for suffix, change in json.loads(_news["changes"]).items():
            if change != before.get(suffix):
                cast(CloudBackend, backend_of(identity)).change_workers(
                    identity, suffix, json.loads(change)
                )
        wanted = json.loads(_news["generations"])
        await_generations(route_in(_news), wanted, loads(_news["policy"], Policy))
        return super().update(_id, _olds, _news)


class GuardProvider(Provider, stored_in=STORED_IN):
    """Is deleted first from a shared part's or a registry's stack, and refuses while it is used."""

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("guard", props)

    def delete(self, _id: str, _props: Props) -> None:
        part, place = loads(_props["shared"], tuple[Part | None, Place])
        if part:
            cast(Sharing, backend_for(place).sharing).require_unused(part)
        elif users := _pulling_from_registry(place):
            raise ConfigError(
                "This stack is the registry, and these clusters may need its images for new "
                f"machines: {', '.join(users)}. Destroy them first."
            )


def _pulling_from_registry(place: Place) -> list[str]:
    """Return the running clusters of every target that has this registry."""
    users: list[str] = []
    for target in targets.every():
        if target.registry == targets.get(place.target).registry:
            backend = backend_for(replace(place, target=target.name))
            try:
                users += cast(Sharing, backend.sharing).running()
            except ForbiddenError:  # A deployer may have the rights of only its own target.
                if target.name == place.target:
                    raise
    return users


class Guard(DynamicResource, module="daskstack", name="Guard"):
    provider_class = GuardProvider


class SurveyRecord(DynamicResource, module="daskstack", name="Survey"):
    provider_class = SurveyProvider
    made = ("survey",)
    survey: Output[str]


class Launch(DynamicResource, module="daskstack", name="Launch"):
    provider_class = LaunchProvider
    made = ("manifest", "spent")
    manifest: Output[str]
    spent: Output[str]
    policy: Output[str]
    user_data: Output[str]


class FirstWorkers(DynamicResource, module="daskstack", name="FirstWorkers"):
    provider_class = FirstWorkersProvider


class Sweeper(DynamicResource, module="daskstack", name="Sweeper"):
    provider_class = SweeperProvider


class Scheduler(DynamicResource, module="daskstack", name="Scheduler"):
    provider_class = SchedulerProvider
    runtime: Output[str]


class WorkerPool(DynamicResource, module="daskstack", name="WorkerPool"):
    provider_class = WorkerPoolProvider
    runtime: Output[str]
