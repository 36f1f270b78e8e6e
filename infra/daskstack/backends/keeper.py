"""The keeper plays the cloud's part: it keeps the pool at the size that the scheduler asks for.

It dials the scheduler and listens on no port. It decides only when to give up.
"""

import secrets
import sys
import time

from msgspec.structs import replace

from daskstack import control, events, labels, leases
from daskstack.backends.kept import kept_backend_of
from daskstack.contracts import KEEPER, SCHEDULER, KeeperConfig, Listing, Machine, Orders, loads
from daskstack.errors import DaskStackError

POLL_SECONDS = 0.5
CALL_SECONDS = 5
SLACK_SECONDS = 5  # Lets the scheduler's own watchdog act, and say why, first.


class Keeper:
    def __init__(self, config: KeeperConfig) -> None:
        self.config = config
        self.identity = config.identity
        self.policy = config.policy
        self.backend = kept_backend_of(config.identity)
        self.refused: list[Machine] = []
        self.heard = False
        self.silence = 0.0

    def run(self) -> None:
        # Workers boot while the scheduler does. A restarted keeper waits for orders instead.
        if self.backend.log_names(self.identity) == [KEEPER, SCHEDULER]:
            self._launch(self.policy.minimum)
        complaint = ""
        while not (reason := self._reason_to_give_up()):
            if not leases.renew(self.config.lease):  # From another host, which does the rest.
                return
            began = time.monotonic()
            try:
                if reason := self._step():
                    break
            except DaskStackError as error:
                if str(error) != complaint:
                    events.record("keeper", KEEPER, str(error))
                complaint = str(error)
            else:
                complaint = ""
            time.sleep(POLL_SECONDS)
            # Capped, so that time spent suspended is not held against the scheduler.
            self.silence += min(time.monotonic() - began, 2 * CALL_SECONDS)
        events.record(events.ENDED, KEEPER, reason)
        self.backend.terminate(self.identity, self.backend.machines(self.identity))

    def _reason_to_give_up(self) -> str:
        if self.policy.deadline and time.time() > self.policy.deadline + SLACK_SECONDS:
            return events.DEADLINE_PASSED
        patience = self.policy.silence_timeout if self.heard else self.policy.start_timeout
        if patience and self.silence > patience + SLACK_SECONDS:
            return events.describe_silence("the scheduler", patience)
        return ""

    def _step(self) -> str:
        """List, ask, obey. Returns why the cluster is over, if it is."""
        machines = {machine.name: machine for machine in self.backend.machines(self.identity)}
        scheduler = machines.pop(SCHEDULER, None)
        if not scheduler or scheduler.state != "running":
            return f"the scheduler died: {scheduler.cause}" if scheduler else "the scheduler died"
        workers = [self._with_last_words(machine) for machine in machines.values()]
        if orders := self._ask(workers):
            done = [m for m in workers if m.name in orders.release]
            if done:
                self.backend.terminate(self.identity, done)
            self._launch(orders.size - (len(workers) - len(done)))
        return ""

    def _ask(self, workers: list[Machine]) -> Orders | None:
        template, endpoint = self.config.template, self.config.runtime.endpoint
        listing = Listing(generation=labels.generation(template), machines=workers + self.refused)
        try:
            orders = control.call(endpoint, template.keys, "pool", listing, Orders, CALL_SECONDS)
        except control.UnreachableError:
            return None
        self.policy, self.refused, self.heard, self.silence = orders.policy, [], True, 0
        return orders

    def _with_last_words(self, machine: Machine) -> Machine:
        if machine.state != "exited":
            return machine
        log = self.backend.log(self.identity, machine.name).decode(errors="replace")
        words = [event.message for event in events.read(log) if event.kind == events.EXIT]
        return replace(machine, cause=words[-1]) if words else machine

    def _launch(self, count: int) -> None:
        template, runtime = self.config.template, self.config.runtime
        for _ in range(min(count, 8)):  # A few at a time, so that new orders are not kept waiting.
            name = f"worker-{secrets.token_hex(3)}"
            try:
                self.backend.launch(self.identity, name, template, self.policy, runtime)
            except DaskStackError as error:
                marks = {labels.MACHINE: name}
                self.refused.append(labels.machine_from(marks, "", "exited", str(error)))
                return


if __name__ == "__main__":
    given = loads(sys.stdin.buffer.read(), KeeperConfig)
    try:
        Keeper(given).run()
    finally:
        leases.release(given.lease)
