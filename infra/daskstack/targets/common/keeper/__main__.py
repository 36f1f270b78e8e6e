"""The keeper: a background process that runs the pool loop where there is no cloud.

It dials the scheduler and listens on no port. Its only decision is when to end the cluster.
"""

import sys
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from daskstack.errors import Shutdown
from daskstack.model import events
from daskstack.model.codec import loads
from daskstack.model.events import EventKind
from daskstack.model.machines import KEEPER, SCHEDULER, Group, KeeperConfig
from daskstack.system import clock, leases, logfiles, presets
from daskstack.targets.common.keeper.backend import keeper_backend_of, route_of
from daskstack.targets.common.keeper.pool import KeeperPool, Machines
from daskstack.targets.common.keeper.understudy import Understudy
from daskstack.targets.common.pool import CALL_SECONDS, PoolLoop

POLL_SECONDS = 0.5
FIRST_POLL_SECONDS = 0.05  # A cluster is not ready before its machines have been listed.
SLACK_SECONDS = 5  # This lets the scheduler's own watchdog act first, and log the reason.


def main(config: KeeperConfig, understudy: Understudy) -> None:
    identity, backend = config.identity, keeper_backend_of(config.identity)
    machines = Machines(backend, config)
    # Workers boot while the scheduler does. A restarted keeper waits for orders instead, and so
    # does that of a capped cluster, whose machines must know how long they are funded.
    with suppress(Exception):  # The loop meets the same error, and reports it.
        if backend.log_names(identity) == [KEEPER, SCHEDULER] and not config.policy.max_cost:
            for name, policy in config.policy.by_pool.items():
                KeeperPool(machines, Group(name)).resize(policy.minimum, [])
    try:
        _serve(config, machines, understudy)
    except Shutdown as reason:
        events.record(EventKind.ENDED, KEEPER, str(reason))
        backend.end_machines(identity)


def _serve(config: KeeperConfig, machines: Machines, understudy: Understudy) -> None:
    """Run until the cluster must end, or until a command on another host takes over."""

    def complain(complaint: str) -> None:
        logfiles.rotate(logfiles.path(config.identity, KEEPER))
        events.record(EventKind.KEEPER, KEEPER, complaint)

    loop = PoolLoop(partial(KeeperPool, machines), config.policy, route_of(config), complain)
    machines.policy = lambda: loop.policy
    started = time.monotonic()
    silence, patience = 0.0, config.policy.start_timeout
    while True:
        if (end := events.time_limit(loop.policy, SLACK_SECONDS)) and clock.now() > end[0]:
            raise Shutdown(end[1])
        if patience and silence > patience + SLACK_SECONDS:
            if not machines.backend.is_busy(config.identity):
                raise Shutdown(events.describe_silence("the scheduler", patience))
            silence = 0
        if machines.scheduler_death:
            raise Shutdown(machines.scheduler_death)
        if not leases.renew(config.lease):
            return
        understudy.tell(loop.policy)
        began = time.monotonic()
        if loop.step():
            silence, patience = 0, loop.policy.silence_timeout
            machines.scheduler_death = None  # A scheduler that answers is alive.
        time.sleep(min(POLL_SECONDS, FIRST_POLL_SECONDS + (began - started) / 5))
        # Capped, so that time spent suspended is not held against the scheduler.
        silence += min(time.monotonic() - began, 2 * CALL_SECONDS)


if __name__ == "__main__":
    presets.withdraw()
    given = loads(sys.stdin.buffer.read(), KeeperConfig)
    second = Understudy(given.policy)
    main(replace(given, policy=second.policy), second)
    second.dismiss()
    leases.release(given.lease)
