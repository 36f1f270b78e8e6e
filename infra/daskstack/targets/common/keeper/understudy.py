"""A copy of the keeper's process, which takes its place if it dies or hangs."""

import os
import select
import sys
import time
from contextlib import suppress

import msgspec
import psutil

from daskstack.model import events
from daskstack.model.cluster import Policy
from daskstack.model.codec import dumps, loads
from daskstack.model.events import EventKind
from daskstack.model.machines import KEEPER
from daskstack.system import clock, processes

LOOK_SECONDS = 2
HUNG_SECONDS = 600  # One round may start many machines.


class Understudy:
    """Forks. The constructor returns in the keeper, and in each copy that takes over from it."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy  # The deadline may have moved by the time that a copy takes over.
        while True:
            keeper, (incoming, self._pipe) = psutil.Process(), os.pipe()
            if pid := os.fork():
                break
            os.close(self._pipe)
            cause = self._await_failure(incoming, keeper)
            os.close(incoming)
            with suppress(psutil.Error):
                keeper.kill()
            if (end := events.time_limit(self.policy)) and clock.now() > end[0] + HUNG_SECONDS:
                sys.exit(f"The keeper {cause}, and is not replaced: {end[1]}.")
            time.sleep(LOOK_SECONDS)  # A keeper that fails at once must not spin.
            events.record(EventKind.KEEPER, KEEPER, f"the keeper {cause}, and was replaced")
        os.close(incoming)
        os.set_blocking(self._pipe, False)
        self._copy = psutil.Process(pid)

    def tell(self, policy: Policy) -> None:
        with suppress(OSError):
            os.write(self._pipe, dumps(policy).encode() + b"\n")

    def dismiss(self) -> None:
        with suppress(psutil.Error):
            self._copy.kill()

    def _await_failure(self, pipe: int, keeper: psutil.Process) -> str:
        silence, unread = 0, b""  # Counted in waits, so that a suspended host is not silent.
        while silence < (HUNG_SECONDS if processes.is_awake(keeper) else 2 * LOOK_SECONDS):
            if not select.select([pipe], [], [], LOOK_SECONDS)[0]:
                silence += LOOK_SECONDS
            elif received := os.read(pipe, 65536):
                *lines, unread = (unread + received).split(b"\n")
                silence = 0
                with suppress(IndexError, msgspec.DecodeError):
                    self.policy = loads(lines[-1], Policy)
            else:
                return "died"
        return "stopped answering"
