"""Times the phases of a cluster's start, so that a user can see where the time went."""

import time
from contextlib import suppress

from daskstack.engine.state import Stack
from daskstack.errors import DaskStackError
from daskstack.model.events import EventKind
from daskstack.model.machines import SCHEDULER
from daskstack.model.messages import Event
from daskstack.operations.connection import PROBE_SECONDS

BAR_COLUMNS = 40


class Timeline:
    """Holds phases that follow one another. Each begins when the one before it has ended."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._events: list[Event] = []
        self._began = time.monotonic()

    def end(self, phase: str) -> None:
        self._seconds[phase] = seconds = time.monotonic() - self._began
        message = f"{phase} took {seconds:.1f}s"
        self._events.append(Event(time.time(), EventKind.PHASE.value, SCHEDULER, message))
        self.resume()

    def resume(self) -> None:
        """Begin the next phase now, leaving out what came since the last, such as a question."""
        self._began = time.monotonic()

    def record(self, stack: Stack) -> None:
        """Add the phases to the scheduler's log. A cluster that is ready does not fail for this."""
        if stack.runtime.manifest.node_version >= 5:
            with suppress(DaskStackError):
                stack.route.call("phases", self._events, type(None), PROBE_SECONDS)

    def describe(self) -> str:
        total, elapsed = sum(self._seconds.values()), 0.0
        lines = [f"The start took {total:.1f}s:"]
        for phase, seconds in self._seconds.items():
            indent, width = (round(BAR_COLUMNS * part / total) for part in (elapsed, seconds))
            lines.append(f"  {phase:<10}{seconds:6.1f}s  {' ' * indent}{'#' * max(width, 1)}")
            elapsed += seconds
        return "\n".join(lines)
