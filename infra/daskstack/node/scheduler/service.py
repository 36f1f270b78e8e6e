"""Connects the scheduler's control API and Dask handlers to the parts that answer them."""

import asyncio
import platform
import threading
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import msgpack

from daskstack.dask_hooks import internals
from daskstack.dask_hooks.graphs import Graphs
from daskstack.dask_hooks.scheduler_view import SchedulerView
from daskstack.errors import ConfigError, DaskStackError, VersionMismatchError, WorkspaceError
from daskstack.model import events, targets, versions
from daskstack.model.cluster import LOOPBACK
from daskstack.model.codec import dumps, loads
from daskstack.model.events import EventKind
from daskstack.model.machines import SCHEDULER, NodeConfig
from daskstack.model.messages import Board, Event, Heartbeat, Listing, Notes
from daskstack.model.work import Execution, Job, Output, Submission
from daskstack.model.workspace import Claim, Greeting
from daskstack.node import gate
from daskstack.node.jobs.manager import Jobs
from daskstack.node.jobs.workplace import Machine
from daskstack.node.scheduler import api
from daskstack.node.scheduler.controller import Controller
from daskstack.node.scheduler.journal import Journal
from daskstack.node.scheduler.meter import Meter
from daskstack.node.scheduler.recorder import Recorder
from daskstack.node.scheduler.renewal import Renewal
from daskstack.node.scheduler.reuse import Reuse
from daskstack.node.usercode.admission import Admission
from daskstack.node.usercode.commands import label_prefix
from daskstack.node.usercode.executions import Executions
from daskstack.node.usercode.modules import RESERVED
from daskstack.node.usercode.variables import Variables
from daskstack.node.usercode.workspaces import Workspaces
from daskstack.records.store import Store
from daskstack.system import distributions

FINISH_SECONDS, FLUSH_SECONDS = 15, 3


class Service:
    """Creates the controller, and lets machines, the pool and clients reach it."""

    def __init__(
        self, scheduler: internals.NodeScheduler, config: NodeConfig, scratch: Path
    ) -> None:
        address = f"tls://{config.listen}:{config.scheduler.port}".replace("0.0.0.0", LOOPBACK)
        self._view = SchedulerView(scheduler, address)
        meter = Meter(config.started or time.time(), config.spent)
        self.controller = controller = Controller(
            self._view, config.identity, config.policy, versions.installed(), meter
        )
        self._disk = config.disk
        self._notes: dict[str, tuple[str, float]] = {}
        self._workspaces = Workspaces(scheduler, scratch, config.disk, Renewal(self._view).replace)
        self._admission = Admission(self._workspaces, Graphs(scheduler), controller.emit)
        self._packages = distributions.installed(self._workspaces.modules.sites)
        self._versions = {
            name: distributions.version(folder, distributions.is_from_source(folder))
            for name, folder in self._packages.items()
        }
        self._left_out = manifest.left_out if (manifest := gate.image_manifest(config)) else ()
        self._journal = journal = _journal(config)
        self._recorder = Recorder(self._view, controller, journal)
        threading.Thread(target=self._recorder.resume, daemon=True).start()
        sites, keys = self._workspaces.modules.sites, config.template.keys
        machine = Machine(label_prefix(config), str(scratch), config.disk, sites, address, keys)
        self._jobs = Jobs(scheduler, self._view, controller, self._workspaces, machine, journal)
        self._executions = Executions(config, scratch)
        self._reuse, self._variables = Reuse(self._view, controller), Variables(scheduler)
        internals.guard_registration(scheduler, self._admit)
        scheduler.on_client_restart = partial(controller.emit, EventKind.CLIENT_RESTART, SCHEDULER)
        scheduler.handlers["daskstack_greet"] = lambda exact: msgpack.encode(self._greet(exact))
        scheduler.handlers["daskstack_claim"] = self._claim
        scheduler.handlers["daskstack_variables"] = self._forward
        scheduler.handlers["daskstack_policy"] = self._answer_ping
        scheduler.handlers["daskstack_spending"] = lambda: dumps(controller.spending())
        scheduler.handlers["daskstack_gpus"] = lambda machine, devices, count: (
            controller.pools.assign_gpus(machine, devices, count, controller.now)
        )
        scheduler.handlers["daskstack_heartbeat"] = lambda beat: dumps(
            controller.heartbeat(loads(beat, Heartbeat))
        )
        api.add_routes(
            scheduler.http_application,
            for_all={
                "report": lambda body: controller.report(),
                "pool": lambda body: controller.orders(loads(body, Listing)),
                "event": lambda body: controller.hear(loads(body, Event)),
                "notes": lambda body: self._exchange_notes(*loads(body, tuple[Notes, list[str]])),
            },
            for_clients={
                "policy": lambda body: controller.change_policy(loads(body, dict[str, Any])),
                "greet": lambda body: self._greet(loads(body, list[str])),
                "submit": lambda body: self._submit(loads(body, Submission)),
                "cancel": lambda body: self._jobs.cancel(loads(body, str)),
                "exec": lambda body: self._execute(loads(body, Execution)),
                "summary": lambda body: self._recorder.summary(),
                "hold": lambda body: controller.hold(),
                "abandon": lambda body: self._abandon(loads(body, str)),
                "take_over": lambda body: self._reuse.take_over(),
                "variables": lambda body: self._forward(loads(body, dict[str, str])),
                "orphan": lambda body: controller.ownership.orphan(*loads(body, tuple[str, float])),
                "adopt": lambda body: controller.adopt(),
                "phases": lambda body: _log(loads(body, list[Event])),
            },
        )

    def tick(self, elapsed: float) -> None:
        """Raises Shutdown if the cluster must end."""
        self.controller.tick(elapsed)
        with self.controller.guarded("keeping records"):
            self._jobs.mind_the_end()
            self._recorder.step()
            self._reuse.step()

    async def finish(self, cause: str) -> None:
        """Stop the jobs, and write the last records, as far as that is quick."""
        await self._jobs.finish(cause, FINISH_SECONDS)
        self._recorder.write(cause)
        if self._journal:
            await asyncio.wait(
                [asyncio.create_task(asyncio.to_thread(self._journal.flush))], timeout=FLUSH_SECONDS
            )

    def _admit(self, peer: str, message: dict[str, Any]) -> None:
        """Raise if this client or worker may not join."""
        try:
            gate.check_peer(peer, message.get("versions") or {}, self.controller.versions)
        except VersionMismatchError as error:
            self.controller.emit(EventKind.REFUSED, SCHEDULER, str(error))
            raise
        name, _ = internals.machine_of(message.get("extra"))
        if name and self.controller.is_released(name):
            raise DaskStackError(f"{name} has been released")
        if peer == "client":
            self._view.count_connection(message["client"])

    def _exchange_notes(self, posted: Notes, wanted: list[str]) -> Board:
        now = self.controller.now
        self._notes |= {key: (text, now) for key, text in posted.items()}
        found = {key: self._notes[key] for key in self._notes.keys() & wanted}
        aged = {key: (text, now - since) for key, (text, since) in found.items()}
        return Board(self.controller.policy, aged)

    def _abandon(self, reason: str) -> None:
        self.controller.ownership.abandon(reason, self.controller.policy.keepalive)

    def _forward(self, values: dict[str, str]) -> None:
        self._variables.receive(values, self.controller.policy.forward_environ)

    def _answer_ping(self) -> str:
        self.controller.ownership.hold()
        return dumps(self.controller.policy)

    def _greet(self, exact: Sequence[str]) -> Greeting:
        """`exact` names the packages whose builds the client wants to tell apart."""
        policy, packages = self.controller.policy, dict(self._versions)
        if not self._disk.has_python:  # An image does not say where its packages came from.
            known = self._packages.keys() & exact
            packages |= {name: distributions.version(self._packages[name], True) for name in known}
        return Greeting(
            disk=self._disk,
            upload=policy.upload,
            architecture=versions.architecture(platform.machine()),
            reserved=RESERVED,
            packages=packages,
            sites=tuple(self._workspaces.modules.sites),
            left_out=self._left_out,
            keeps_packages=policy.keeps_packages,
            forward_environ=policy.forward_environ,
            has_store=bool(self._journal),
        )

    async def _claim(self, claim: bytes) -> list[str] | str:
        """Returns the digests that the client must send, or why it is refused."""
        try:
            return await self._admission.claim(msgpack.decode(claim, type=Claim))
        except WorkspaceError as error:
            return str(error)

    def _submit(self, submission: Submission) -> Job | list[str]:
        self.controller.ownership.hold()
        job = self._jobs.start(submission)
        if submission.ends_cluster and isinstance(job, Job):
            self._abandon(f"it was made for {job.id}, which has ended")
        return job

    async def _execute(self, request: Execution) -> Output:
        if request.machine == SCHEDULER:
            return await self._executions.serve(request)
        if not (supervisor := self._view.supervisor_of(request.machine)):
            raise ConfigError(f"{request.machine} has not joined the cluster. Try again later.")
        try:
            return loads(await supervisor.daskstack_exec(request=dumps(request)), Output)
        except OSError as error:
            raise ConfigError(
                f"{request.machine} does not answer ({error}). See `daskstack status`."
            ) from None


def _journal(config: NodeConfig) -> Journal | None:
    def open_store() -> Store:  # In the journal's thread, since a cloud's SDK is slow to import.
        target = targets.get(config.identity.target)
        store: Store = target.load(target.store)(config.identity.place, config.store)
        return store

    return Journal(open_store) if config.store else None


def _log(told: list[Event]) -> None:
    for event in told:
        events.write(event)
