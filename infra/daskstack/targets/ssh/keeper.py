"""A host's keeper: it starts and ends that host's workers, so that the user's laptop can sleep.

It listens on no port, and has no SSH key. It leaves its listing with the scheduler, and finds its
orders there. The keeper on the scheduler's host also runs the pool loop, which writes those.
"""

import sys
import time
from functools import partial
from typing import cast

from msgspec.structs import replace

from daskstack.client.route import Fault, UnreachableError
from daskstack.errors import DaskStackError, Shutdown
from daskstack.model import events, labels
from daskstack.model.codec import dumps, loads
from daskstack.model.events import EventKind
from daskstack.model.machines import KEEPER, SCHEDULER, KeeperConfig, Machine, State, pool_of
from daskstack.model.messages import Board, Notes, Report
from daskstack.system import clock, logfiles
from daskstack.targets.common.keeper.backend import keeper_backend_of, route_of
from daskstack.targets.common.keeper.pool import with_logged_cause
from daskstack.targets.common.keeper.understudy import Understudy
from daskstack.targets.common.pool import CALL_SECONDS, PoolLoop
from daskstack.targets.ssh.host import HostBackend
from daskstack.targets.ssh.placement import Fleet, HostOrders, HostPool, Note

SLACK_SECONDS = 5  # This lets the nodes' own watchdogs act first, and log the reason.
NOTES_A_SECOND = 20  # From all hosts together. Each costs the scheduler a handshake.


class Keeper:
    def __init__(self, config: KeeperConfig) -> None:
        self.config, self.policy, self.route = config, config.policy, route_of(config)
        self.backend = cast(HostBackend, keeper_backend_of(config.identity))
        self.hosts = [host for its in config.templates.values() for host in its.hardware["hosts"]]
        self.backend.slots = max(self.hosts.count(config.host), 1)
        self._begun = set(self.backend.log_names(config.identity))
        self._failed: list[Machine] = []
        self._has_scheduler = SCHEDULER in self._begun
        first = {} if self._begun - {KEEPER, SCHEDULER} else config.first
        self._fleet = Fleet(config.templates, first, self._leaving)
        self._loop = PoolLoop(partial(HostPool, self._fleet), self.policy, self.route, _complain)
        # Workers boot while the scheduler does.
        self._obey(HostOrders([name for name in first if first[name] == config.host], []))

    def serve(self, understudy: Understudy) -> None:
        """Run until the cluster has ended."""
        silence, patience, has_answered = 0.0, self.policy.start_timeout, False
        while True:
            if (end := events.time_limit(self.policy, SLACK_SECONDS)) and clock.now() > end[0]:
                raise Shutdown(end[1])
            understudy.tell(self.policy)
            began = time.monotonic()
            try:
                self._step()
                silence, patience, has_answered = 0, self.policy.silence_timeout, True
            except UnreachableError as error:
                if error.fault == Fault.SILENT:  # Its host answers, and its watchdog judges it.
                    silence = 0
                elif has_answered and error.fault != Fault.DROPPED:
                    raise Shutdown("the scheduler is gone") from None
            except (DaskStackError, OSError) as error:
                logfiles.rotate(logfiles.path(self.config.identity, KEEPER))
                print(error, flush=True)
            if patience and silence > patience + SLACK_SECONDS:
                raise Shutdown(events.describe_silence("the scheduler", patience))
            time.sleep(max(0.5 if has_answered else 0.1, len(set(self.hosts)) / NOTES_A_SECOND))
            # Capped, so that time spent suspended is not held against the scheduler.
            silence += min(time.monotonic() - began, 2 * CALL_SECONDS)

    def _step(self) -> None:
        config = self.config
        listed = {m.name: m for m in self.backend.machines(config.identity)}
        scheduler = listed.pop(SCHEDULER, None)
        if self._has_scheduler and not scheduler:
            raise Shutdown("the scheduler died")
        machines = [with_logged_cause(self.backend, config.identity, m) for m in listed.values()]
        generations = {pool: labels.generation(its) for pool, its in config.templates.items()}
        posted = {config.host: dumps(Note(machines + self._failed, generations))}
        if self._has_scheduler:
            # A host that has been taken out of the settings still has machines to give up.
            hosts = self.backend.noted_hosts(config.identity)
            notes = self._exchange(posted, hosts).notes
            self._fleet.hear(
                {host: (loads(text, Note), age) for host, (text, age) in notes.items()}
            )
            self._loop.step()
            posted = {_orders_of(host): dumps(self._fleet.orders(host)) for host in hosts}
        for text, _ in self._exchange(posted, [_orders_of(config.host)]).notes.values():
            self._obey(loads(text, HostOrders))

    def _exchange(self, posted: Notes, wanted: list[str]) -> Board:
        board = self.route.call("notes", (posted, wanted), Board, CALL_SECONDS)
        self.policy = board.policy
        return board

    def _obey(self, orders: HostOrders) -> None:
        identity, templates = self.config.identity, self.config.templates
        if orders.stop:
            doomed = [m for m in self.backend.machines(identity) if m.name in orders.stop]
            self.backend.terminate(identity, doomed)
            self._failed = [machine for machine in self._failed if machine.name not in orders.stop]
        for name in orders.start:
            if name not in self._begun and (template := templates.get(pool_of(name))):
                self._begun.add(name)
                try:
                    self.backend.launch(identity, name, template, self.policy, self.config.runtime)
                except (DaskStackError, OSError) as error:
                    cause = f"on {self.config.host}: {error}"
                    self._failed.append(Machine("", name, "worker", State.EXITED, cause=cause))

    def _leaving(self) -> list[str]:
        states = self.route.call("report", None, Report, CALL_SECONDS).machines
        return [name for name in states if states[name] in (State.DRAINING, State.RELEASED)]


def _orders_of(host: str) -> str:
    return f"orders of {host}"


def _complain(complaint: str) -> None:
    events.record(EventKind.KEEPER, KEEPER, complaint)


if __name__ == "__main__":
    given = loads(sys.stdin.buffer.read(), KeeperConfig)
    second = Understudy(given.policy)
    keeper = Keeper(replace(given, policy=second.policy))
    try:
        keeper.serve(second)
    except Shutdown as reason:
        events.record(EventKind.ENDED, KEEPER, str(reason))
        keeper.backend.end_machines(given.identity)
    second.dismiss()
