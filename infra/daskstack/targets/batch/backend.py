"""Workers are jobs. The keeper runs on the login node, as does the scheduler by default."""

import functools
import itertools
import math
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from daskstack.errors import ConfigError, DaskStackError, LeakError
from daskstack.model import events, labels, targets, versions
from daskstack.model.cluster import (
    Endpoint,
    Identity,
    Keys,
    Manifest,
    Mount,
    Place,
    Policy,
    Runtime,
)
from daskstack.model.codec import dumps
from daskstack.model.events import EventKind
from daskstack.model.machines import (
    KEEPER,
    SCHEDULER,
    Group,
    KeeperConfig,
    Machine,
    NodeConfig,
    State,
    Template,
)
from daskstack.model.survey import Survey
from daskstack.system import leases, logfiles, nics, paths, processes, progress
from daskstack.targets.batch import apptainer, names, preflight, script
from daskstack.targets.batch.header import Header
from daskstack.targets.batch.jobs import Jobs, everywhere, recent_owners
from daskstack.targets.batch.settings import BatchSpec
from daskstack.targets.batch.system import System
from daskstack.targets.common.keeper.backend import KeeperBackend, free_endpoint
from daskstack.targets.common.keeper.launcher import ProcessLauncher
from daskstack.targets.common.protocol import Findings, Resource

CANCEL_SECONDS = 120
OTHER_HOST_SECONDS = 30


class BatchBackend(KeeperBackend):
    """Operates any batch system, through the `SYSTEM` in the module that has the target's name."""

    parting_seconds = 5  # A site's accounts show a job that we cancel as killed.

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.system: System = targets.get(place.target).load(f".{place.target}:SYSTEM")
        self._launcher = ProcessLauncher()
        self._longest = functools.cache(self.system.longest)
        self._places = functools.cache(self.system.places)
        self._site = functools.cache(self.system.site)
        self._jobs_of = functools.cache(functools.partial(Jobs, self.system))
        self._numbers = itertools.count()

    def scope(self) -> str:
        return f"user {self.system.user} on {self.system.title} cluster {self._site()}"

    # Before creating.

    def preflight(self, spec: BatchSpec, live: Identity | None, before: Survey | None) -> Findings:
        checks = [f"this is {self.scope()}"]
        if spec.container_runtime:
            checks.append(apptainer.version())
        if not spec.scheduler_queue and not live:
            address = nics.address_of(spec.scheduler_interface or spec.interface)
            free_endpoint(address, spec.scheduler_port)
            checks.append(f"the scheduler will listen on {address}")
        for its in spec.by_pool.values():
            template = its.template("worker", Keys("", "", ""))
            preflight.check_places(self.system, Header(self.system, template, None))
        scripts, warnings = self._scripts(spec), set()
        for role, (its, template, times) in self._planned(spec).items():
            header = Header(self.system, template, times.minutes)
            if role != SCHEDULER:
                warnings |= preflight.check_header(header, its, bool(live))
            elif any(header.rivals("queue")):
                warnings.add("A queue in job_extra_directives overrules scheduler_queue.")
            if preflight.try_out(self.system, header, scripts[role]):
                checks.append(f"{self.system.title} accepts the {role}'s job")
        for warning in sorted(warnings):
            progress.warn(warning)
        return Findings(checks, self._notes(spec), scripts)

    def _scripts(self, spec: BatchSpec) -> dict[str, str]:
        folder, here = paths.cluster_folder("ID"), str(paths.working_directory())
        return {
            role: self._script(template, times, folder, role, sys.executable, here)
            for role, (_, template, times) in self._planned(spec).items()
        }

    def _notes(self, spec: BatchSpec) -> list[str]:
        notes = []
        for title, (_, template, times) in self._planned(spec).items():
            header = Header(self.system, template, times.minutes)
            if any(header.rivals("walltime")) or not header.has_ours("walltime"):
                notes += [f"A {title}'s job keeps to the limit that {self.system.title} gives it."]
            elif times.minutes:
                notes += [script.describe(title, template, times)]
        return notes

    def _inspect(self, image: str | None, architecture: str) -> tuple[str | None, Manifest]:
        if not image:
            return None, versions.this_environment()
        return image, apptainer.manifest_of(image, architecture)

    def pin(self, image: str) -> str:
        return apptainer.pin(image)

    def job_warning(self, identity: Identity) -> str | None:
        if (self._jobs_of(identity).folder / f"{SCHEDULER}.job").exists():
            return None
        return (
            "The job runs on the login node, beside the scheduler. If it does heavy work itself, "
            "start the cluster with scheduler_queue, which puts both on a compute node."
        )

    def check_new_deadline(self, policy: Policy) -> None:
        refuse_a_new_deadline()

    def _planned(self, spec: BatchSpec) -> dict[str, tuple[BatchSpec, Template, script.Times]]:
        """Return each kind of job, by the way that its machines' names begin."""
        keys, policy = Keys("", "", ""), spec.policy(time.time())
        jobs = {SCHEDULER: (spec, spec.template("scheduler", keys))} if spec.scheduler_queue else {}
        for name, its in spec.by_pool.items():
            jobs[Group(name).stem] = its, its.template("worker", keys)
        return {role: (its, t, self._times(t, policy)) for role, (its, t) in jobs.items()}

    def _times(self, template: Template, policy: Policy) -> script.Times:
        place = min(self._places(str(Header(self.system, template, None))), default="")
        longest = self._longest(script.queue_of(template) or self.system.default_queue(), place)
        return script.times(script.job_settings(template).walltime, longest, policy.deadline)

    def _script(
        self, template: Template, times: script.Times, folder: Path, machine: str, *where: str
    ) -> str:
        stem, log = folder / "jobs" / machine, folder / f"logs/{machine}.log"
        header = Header(self.system, template, times.minutes)
        return f"{header}{script.body(self.system, template, stem, log, *where)}"

    # Creating.

    def preloading(self, policy: Policy) -> AbstractContextManager[dict[str, str]]:
        return self._launcher.preloading(policy)

    def open(self, identity: Identity) -> Identity:
        identity = super().open(identity)
        self._jobs_of(identity).folder.mkdir()
        paths.write_private(Path(identity.folder, names.OWNER_FILE), dumps(identity))
        return identity

    def endpoint(self, template: Template) -> Endpoint:
        job = script.job_settings(template)
        port = job.scheduler_port
        if not job.scheduler_queue:
            return free_endpoint(nics.address_of(job.interface), port)
        return Endpoint("", port, port + 1) if port else replace(free_endpoint(), host="")

    def launch_scheduler(
        self, identity: Identity, template: Template, runtime: Runtime
    ) -> tuple[str, Runtime]:
        if image := _container(runtime):
            apptainer.convert(image, runtime.manifest)
            here = runtime.working_directory
            mounts = (Mount(here, here),)
            runtime = replace(runtime, shares_disk=False, shares_python=False, mounts=mounts)
        earlier = self._addresses(identity)  # An earlier scheduler's lines are in the same log.
        machine, runtime = super().launch_scheduler(identity, template, runtime)
        runtime = replace(runtime, endpoint=self._locate(identity, runtime, earlier))
        if script.job_settings(template).scheduler_queue:
            times = self._times(template, runtime.policy)
            if times.minutes and times.limit is script.Limit.QUEUE:
                runtime = replace(runtime, ends=round(time.time()) + 60 * times.minutes)
        return machine, runtime

    def _addresses(self, identity: Identity) -> set[tuple[float, str]]:
        told = self.events(identity, SCHEDULER)
        return {(event.time, event.message) for event in told if event.kind == EventKind.LISTENING}

    def _locate(self, identity: Identity, runtime: Runtime, earlier: set[Any]) -> Endpoint:
        """Return the scheduler's address. If it is a job, wait until it runs and has logged one."""
        policy, said, began = runtime.policy, "", time.time()
        while not runtime.endpoint.host:
            for _, address in self._addresses(identity) - earlier:
                return replace(runtime.endpoint, host=urlsplit(address).hostname)
            job = next((m for m in self.machines(identity) if m.name == SCHEDULER), None)
            if not job:
                raise DaskStackError(f"{identity.name} was destroyed while its scheduler waited.")
            began = time.time() if job.state == State.QUEUED and policy.waits_in_queue else began
            limit = min(began + (policy.start_timeout or math.inf), policy.deadline or math.inf)
            if job.state == State.EXITED or time.time() > limit:
                raise DaskStackError(
                    f"The scheduler's job {job.id} did not start: {job.cause or 'timed out'}"
                )
            if (status := job.cause or job.state) != said:
                print(f"{events.WAITING}the scheduler's job {job.id} ({status})", flush=True)
                said = status
            time.sleep(0.5)
        return runtime.endpoint

    def _route(self, role: str, runtime: Runtime) -> tuple[str, str | None]:
        return runtime.endpoint.host, runtime.endpoint.host if role == "scheduler" else None

    def _start(self, config: NodeConfig, runtime: Runtime) -> str:
        identity, template, jobs = config.identity, config.template, self._jobs_of(config.identity)
        settings = script.job_settings(template)
        sif = (image := _container(runtime)) and str(apptainer.file_of(image))
        log = str(logfiles.path(identity, config.machine))
        config = replace(config, interface=settings.interface, sif=sif, log=log)
        if template.role == "scheduler" and not settings.scheduler_queue:
            lease = leases.grant(Path(identity.folder), SCHEDULER)
            return self._launcher.start(replace(config, lease=str(lease)), runtime)
        stem, times = jobs.folder / config.machine, self._times(template, config.policy)
        file = stem.with_suffix(".config")
        walltime = times.drain_and_exit(next(self._numbers))
        paths.write_private(file, dumps(replace(config, lease=str(file), walltime=walltime)))
        if self.system.shows_environment:
            paths.write_private(stem.with_suffix(".env"), script.exports(processes.inherited()))
        where = runtime.python, runtime.working_directory
        text = self._script(template, times, Path(identity.folder), config.machine, *where)
        deadline = config.policy.deadline
        within = round(deadline - time.time()) + 60 * (times.minutes or 0) if deadline else None
        try:
            id = jobs.submit(config.machine, text, template, within)
        except DaskStackError:
            jobs.forget(config.machine)  # If it was taken after all, it finds no config and ends.
            raise
        jobs.record(config.machine, id, labels.generation(template), times.minutes)
        return id

    def start_keeper(self, config: KeeperConfig) -> None:
        self.stop_keeper(config.identity)
        lease = leases.grant(Path(config.identity.folder), KEEPER)
        self._spawn_keeper(replace(config, lease=str(lease)))

    # A cluster that exists, seen from any login node.

    def keeper_runs(self, identity: Identity) -> bool:
        elsewhere = leases.elsewhere(Path(identity.folder), KEEPER)
        return bool(elsewhere) or super().keeper_runs(identity)

    def machines(self, identity: Identity) -> list[Machine]:
        afar = [
            Machine(leases.host_of(lease), SCHEDULER, "scheduler", State.RUNNING)
            for lease in leases.elsewhere(Path(identity.folder), SCHEDULER)
        ]
        return [
            *(self._launcher.machines(identity) or afar[:1]),
            *self._jobs_of(identity).machines(),
        ]

    def resources(self, cluster_id: str | None = None) -> list[Resource]:
        folders = [folder / "jobs" for folder in names.folders(cluster_id or "*")]
        recorded = dict(recent_owners(folders))  # A site may rename a job.
        whose = self.place.target, self.scope(), self.system.user, cluster_id
        return super().resources(cluster_id) + [
            Resource(owner, "job", job.id, running=True)
            for job in everywhere(self.system, folders)
            if (owner := names.owner_of(job.name, *whose) or recorded.get(job.id))
            and cluster_id in (None, owner.cluster_id)
            and owner.scope == self.scope()
        ]

    # Ending.

    def stop_keeper(self, identity: Identity) -> None:
        super().stop_keeper(identity)
        leases.revoke(Path(identity.folder), KEEPER, OTHER_HOST_SECONDS)

    def terminate(self, identity: Identity, machines: Sequence[Machine]) -> None:
        jobs = self._jobs_of(identity)
        submitted = [m for m in machines if (jobs.folder / f"{m.name}.job").exists()]
        for machine in submitted:
            config = jobs.folder / f"{machine.name}.config"
            config.unlink(missing_ok=True)  # Without it, the job skips draining.
        queued = (
            m for m in submitted if m.state != State.EXITED or self.system.is_hopeless(m.cause)
        )
        if ids := [machine.id for machine in queued]:
            self.system.cancel(ids)
        for machine in submitted:
            jobs.forget(machine.name)
        if local := [m for m in machines if m.role == "scheduler" and m not in submitted]:
            self._launcher.terminate(identity, local)
            leases.revoke(Path(identity.folder), SCHEDULER, OTHER_HOST_SECONDS)

    def end_machines(self, identity: Identity) -> None:
        self._withdraw_configs(identity)  # First, since the server may be down.
        super().end_machines(identity)

    def _withdraw_configs(self, identity: Identity) -> None:
        """A job with no config skips draining, or ends as soon as it starts."""
        for config in self._jobs_of(identity).folder.glob("*.config"):
            with suppress(OSError):  # Then its job tries to drain, until the batch system kills it.
                config.unlink()

    def _remove_all(self, identity: Identity) -> None:
        self._launcher.remove_all(identity)
        unanswered = leases.revoke(Path(identity.folder), "*", OTHER_HOST_SECONDS)
        self._withdraw_configs(identity)
        began = time.monotonic()
        while jobs := [r.id for r in self.resources(identity.cluster_id) if r.kind == "job"]:
            if (waited := time.monotonic() - began) > CANCEL_SECONDS:
                break  # The listing that follows names them.
            self.system.cancel(jobs)
            time.sleep(1 + waited / 4)
        if unanswered:
            raise LeakError(
                f"The jobs of {identity.name} are cancelled, but its processes on "
                f"{', '.join(unanswered)} have not said that they are gone. Destroy it there."
            )


def refuse_a_new_deadline() -> None:
    raise ConfigError(
        "cluster_timeout cannot change on a batch system, whose jobs have been given their "
        "limits. Leave it as it is, or start another cluster."
    )


def _container(runtime: Runtime) -> str | None:
    return None if labels.is_staged(runtime.image) else runtime.image
