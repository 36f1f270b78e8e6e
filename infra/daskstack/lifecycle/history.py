"""What a cluster's logs say, which needs no scheduler."""

import math
import time
from collections.abc import Iterable, Iterator

from daskstack import events
from daskstack.contracts import KEEPER, SCHEDULER, Event
from daskstack.errors import ConfigError
from daskstack.lifecycle.state import Stack

FOLLOW_SECONDS = 1
_BOOKKEEPING = (events.SCRATCH, events.LISTENING)


def log(stack: Stack, machine: str) -> str:
    return stack.backend.log(stack.identity, machine).decode(errors="replace")


def tail(stack: Stack, machine: str) -> str:
    """The end of a log, to follow an error message."""
    noise = (" ", "Traceback", "The above", "During handling")  # Stack frames.
    kept = []
    for line in log(stack, machine).splitlines():
        if told := events.read(line):
            kept += [event.message for event in told if event.kind not in _BOOKKEEPING]
        elif line and not line.startswith(noise):
            kept.append(line)
    ending = "".join(f"\n  {line}" for line in kept[-10:])
    return f"\nThe log of {machine} ends:{ending}" if ending else ""


def has_listened(stack: Stack) -> bool:
    return any(event.kind == events.LISTENING for event in _of_this_scheduler(stack))


def _of_this_scheduler(stack: Stack) -> list[Event]:
    """A scheduler that replaces another goes on in the same log."""
    found = events.read(log(stack, SCHEDULER))
    starts = [index for index, event in enumerate(found) if event.kind == events.SCRATCH]
    return found[max(starts, default=0) :]


def events_of(stack: Stack, machines: Iterable[str]) -> list[Event]:
    found = (event for machine in machines for event in events.read(log(stack, machine)))
    return [event for event in found if event.kind not in _BOOKKEEPING]


def ending(stack: Stack) -> Event:
    """What ended the cluster: the first to say so saw the cause, and the rest its effects."""
    told = [*_of_this_scheduler(stack), *events_of(stack, [KEEPER])]
    said = [event for event in told if event.kind == events.ENDED]
    if said:
        return min(said, key=lambda event: event.time)
    return Event(time=time.time(), kind=events.ENDED, machine=SCHEDULER, message=_guess(stack))


def _guess(stack: Stack) -> str:
    identity = stack.identity
    on_cloud = bool(identity.region)  # There, logs may outlive a sweep, but resources do not.
    trace = stack.backend.resources(identity.cluster_id) if on_cloud else log(stack, SCHEDULER)
    if not trace:
        return "it was swept, or deleted by hand"
    if on_cloud and time.time() > (stack.policy.deadline or math.inf):
        return f"the scheduler died, or {events.DEADLINE_PASSED}"  # The cloud leaves no word.
    return "the scheduler died"


def lines(stack: Stack, machine: str | None, follow: bool) -> Iterator[tuple[str, str]]:
    """Machines' names with their log lines. Following stops when the cluster has ended."""
    backend, identity = stack.backend, stack.identity
    if machine:
        machine = {m.id: m.name for m in backend.machines(identity)}.get(machine, machine)
        if machine not in (known := backend.log_names(identity)):
            raise ConfigError(f"{stack.name} has no machine {machine}. Use: {', '.join(known)}.")
    offsets: dict[str, int] = {}
    while True:
        last_round = not follow or not stack.is_live()
        for name in [machine] if machine else backend.log_names(identity):
            fresh = backend.log(identity, name, offsets.get(name, 0))
            fresh = fresh if last_round else fresh[: fresh.rfind(b"\n") + 1]
            offsets[name] = offsets.get(name, 0) + len(fresh)
            yield from ((name, line) for line in fresh.decode(errors="replace").splitlines())
        if last_round:
            return
        time.sleep(FOLLOW_SECONDS)
