"""Decides which machines stay, which leave and how many to start. It does no I/O."""

import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from daskstack.model.cluster import Policy, PoolPolicy
from daskstack.model.events import Emit, EventKind, describe_duration, describe_silence
from daskstack.model.machines import SUSPENDED, Machine, State, spread
from daskstack.model.messages import Listing, Orders
from daskstack.model.targets import Pace

SCALE_DOWN = "scale-down"
OUTDATED = "its settings changed"
ALIVE = (State.QUEUED, State.RUNNING)
CRASH_LOOP_AFTER = 3
GIVE_UP_AFTER = 8  # Failed boots in a row. Each one is billed, unlike a launch that is refused.
EARLY_DEATH_SECONDS = 10
STABLE_SECONDS = 30
LONGEST_BACKOFF_SECONDS = 300
LONGEST_BOOT_SECONDS = 3600  # With no start_timeout, a longer boot counts as idle time.
POOL_SILENCE_SECONDS = 30
QUOTA_RETRY_SECONDS = 10
QUOTA_RELEASE_SECONDS = 300  # A machine may hold its quota for minutes after it was removed.
BOOTS_REMEMBERED = 16
FIRST_SECONDS = 5
STAGGER = 0.25  # Lifetimes are spread over this last part of `worker_lifetime`.


@dataclass
class Member:
    """A worker machine, as the scheduler knows it."""

    name: str
    asked: float
    born: float  # The same, but for its time in a queue.
    heard: float
    lifetime_share: float
    state: State = State.STARTING
    generation: str = ""
    listed: bool = False  # A cloud may list a machine only after it has joined.
    launched: bool = True  # False if the target refused it, or still has it in a queue.
    queued: str = ""  # Why the target has not started it yet.
    trouble: str = ""  # What the target says of it while it runs, such as that it is suspended.
    is_request: bool = False  # True for a pending launch, which is not a machine yet.
    gpus: Sequence[str] = ()  # Only where it had a choice.
    joined: float | None = None
    reason: str = ""
    due: float | None = None  # When it will be gone, whether its data is safe or not.
    is_awaited: bool = False  # It has been suspended for long, and is kept for its data alone.

    @property
    def is_suspended(self) -> bool:
        return self.trouble == SUSPENDED


class Autoscaler:
    """Tracks the pool's machines, and answers each listing with orders.

    Times are seconds on the caller's clock. `listed` is when the pool was last known to answer.
    """

    def __init__(
        self,
        policy: Policy,
        own: PoolPolicy,
        emit: Emit,
        pace: Pace = Pace(),  # noqa: B008  It cannot be changed.
        listed: float = 0,
    ) -> None:
        self.policy, self.own = policy, own  # The cluster's limits, and the pool's.
        self.members: dict[str, Member] = {}
        self.wanted = self.own.minimum
        self.generation = ""
        self.failures = 0
        self.crash_loop: str | None = None
        self._emit, self._pace = emit, pace
        self._boots: deque[float] = deque(maxlen=BOOTS_REMEMBERED)
        self._gone: set[str] = set()
        self._lingering: list[Machine] = []
        self._listed = listed
        self._failed = -math.inf
        self._failed_boots = 0
        self._retry = 0.0
        self._holds_data = False
        self._quota_size = 0  # The machines at work when quota refused a replacement, if it did.
        self._quota_until = 0.0

    def in_state(self, *states: State) -> list[Member]:
        return [member for member in self.members.values() if member.state in states]

    def must_empty(self, now: float) -> list[Member]:
        """Return the leaving machines that must empty now. Others work until they are replaced."""
        serving = min(self._quota_size, self.wanted) - 1 if self._makes_room() else self.wanted
        needed = max(0, serving - len(self.in_state(State.RUNNING)))
        working = {member.name for member in self._awaiting_replacement(now)[:needed]}
        return [member for member in self.in_state(State.DRAINING) if member.name not in working]

    def is_growing(self, now: float) -> bool:
        """Return whether machines are on their way, other than replacements and retries."""
        at_work = len(self.in_state(State.RUNNING, State.DRAINING))
        patience = self.policy.start_timeout or LONGEST_BOOT_SECONDS
        coming = any(m.queued or now - m.born < patience for m in self.in_state(State.STARTING))
        return at_work < self.wanted and coming and not self.failures

    def is_empty(self) -> bool:
        return not self.members and not any(machine.state in ALIVE for machine in self._lingering)

    def outdated(self) -> int:
        """Count the machines that were made from an earlier template."""
        return sum(not self._is_current(member) for member in self.members.values())

    def pool_answers(self, now: float) -> bool:
        return now - self._listed < POOL_SILENCE_SECONDS

    def meet(self, name: str, now: float) -> Member | None:
        """Return the member of this name, unless it has already come and gone."""
        if name not in self.members and name not in self._gone:
            count = len(self.members) + len(self._gone)
            self.members[name] = Member(name, now, now, now, 1 - STAGGER * spread(count))
        return self.members.get(name)

    def observe(self, listing: Listing, now: float) -> None:
        self._listed = now
        if listing.generation != self.generation:
            self.generation = listing.generation
            self.forgive()
        listed = {machine.name: machine for machine in listing.machines}
        for machine in listing.machines:
            if member := self.meet(machine.name, now):
                member.generation, member.listed = machine.generation or member.generation, True
                member.queued = machine.cause if machine.state == State.QUEUED else ""
                if member.is_suspended and machine.cause != SUSPENDED:
                    member.heard = now  # It may be listed before its first heartbeat.
                member.trouble = machine.cause if machine.state == State.RUNNING else ""
                member.launched = bool(machine.id) and not member.queued
                member.is_request = bool(member.queued) and not machine.id
                if member.queued and self.policy.waits_in_queue:
                    member.born = now
                # A backoff withdraws launches, so counting those as failures would feed it.
                if machine.withdrawn and member.joined is None:
                    member.state = State.RELEASED
                if machine.over_quota:
                    self._meet_quota(member, machine, now)
        for name, member in list(self.members.items()):
            awaited = not member.listed and member.state != State.RELEASED
            if not awaited and (name not in listed or listed[name].state not in ALIVE):
                if name in listed or not member.is_request:
                    self.fail(member, listed[name].cause if name in listed else "deleted", now)
                del self.members[name]
                self._gone.add(name)
        self._lingering = [machine for machine in listing.machines if machine.name in self._gone]

    def join(self, member: Member, now: float) -> None:
        if member.state == State.STARTING:
            member.state, member.joined = State.RUNNING, now
            # The first machines began to boot before the scheduler's clock did.
            is_first = member.asked < FIRST_SECONDS
            self._boots.append(max(now - member.asked, self._pace.boot_seconds * is_first))

    @property
    def boot_seconds(self) -> float:
        """Return how long a machine takes to join after it is asked for, its queue included."""
        return statistics.median(self._boots) if self._boots else self._pace.boot_seconds

    def arrivals(self, now: float) -> list[float]:
        """Return in how many seconds each machine can work. One that is late is due soon."""
        boot, recallable = self.boot_seconds, filter(self._may_stay, self.in_state(State.DRAINING))
        waits = (max(m.asked + boot - now, boot / 10) for m in self.in_state(State.STARTING))
        return sorted([*(0.0 for _ in [*self.in_state(State.RUNNING), *recallable]), *waits])

    def drain(self, member: Member, reason: str, due: float | None = None) -> None:
        if member.due is not None and due is not None and member.is_suspended:
            member.due = due  # It has been resumed, with the time that it had left.
        elif member.due is not None:  # Our clock may have stood still while the machine's ran.
            member.due = member.due if due is None else min(member.due, due)
        elif member.state != State.RELEASED and (member.state != State.DRAINING or due is not None):
            member.state, member.reason, member.due = State.DRAINING, reason, due
            kind = EventKind.SCALE_DOWN if reason == SCALE_DOWN else EventKind.DRAIN
            self._emit(kind, member.name, f"leaving: {reason}")

    def fail(self, member: Member, cause: str, now: float) -> None:
        if member.state == State.RELEASED:
            return
        member.state = State.RELEASED
        self._emit(EventKind.MACHINE_LOST, member.name, f"lost: {cause}")
        early = member.joined is None or now - member.joined < EARLY_DEATH_SECONDS
        if not early or member.born <= self._failed:  # Machines started together count once.
            return
        backoff = min(2**self.failures, LONGEST_BACKOFF_SECONDS)
        self.failures, self._failed, self._retry = self.failures + 1, now, now + backoff
        self._failed_boots += member.launched
        outlook = f"the next try is in {describe_duration(backoff)}"
        if self._failed_boots >= GIVE_UP_AFTER:
            self._retry = math.inf
            outlook = "no more are started until you scale the cluster or change their settings"
        if self.failures >= CRASH_LOOP_AFTER:
            self.crash_loop = (
                f"workers have failed {self.failures} times in a row; {outlook}. "
                f"The last cause: {cause}"
            )
            self._emit(EventKind.CRASH_LOOP, member.name, self.crash_loop)

    def forgive(self) -> None:
        """Forget past failures, so that machines are started again at once."""
        self.failures, self._failed_boots, self.crash_loop, self._retry = 0, 0, None, 0

    def plan(self, wanted: int, load: Mapping[str, tuple[int, int]], now: float) -> None:
        """Bring the pool towards `wanted`. `load` has each machine's tasks and bytes."""
        prepaid = self._prepaid(now)
        self.wanted = wanted = max(wanted, min(len(prepaid), self.own.maximum))
        self._holds_data = any(nbytes for _, nbytes in load.values())
        for member in self.in_state(State.STARTING, State.RUNNING, State.DRAINING):
            self._review(member, bool(load.get(member.name, (0, 0))[1]), now)
        staying = self.in_state(State.STARTING, State.RUNNING)
        recallable = [member for member in self.in_state(State.DRAINING) if self._may_stay(member)]
        for member in recallable[: max(0, wanted - len(staying))]:
            member.state, member.reason = State.RUNNING, ""
        if len(staying) > wanted:  # Those that are still booting leave first, then the idlest.
            staying.sort(
                key=lambda m: (
                    m.state == State.RUNNING,
                    load.get(m.name, (0, 0))[0],
                    m.name in prepaid,
                    load.get(m.name, (0, 0)),
                    -m.born,
                )
            )
            for member in staying[: len(staying) - wanted]:
                self.drain(member, SCALE_DOWN)
        if self._quota_size and self.in_state(State.DRAINING):
            self._quota_until = now + QUOTA_RELEASE_SECONDS
        elif now > self._quota_until or len(self.in_state(State.RUNNING)) >= self._quota_size:
            self._quota_size = 0

    def orders(self, now: float) -> Orders:
        # After a rollback, the next plan recalls the old machines, so they need no replacements.
        recallable = sum(map(self._may_stay, self.in_state(State.DRAINING)))
        staying = len(self.in_state(State.STARTING, State.RUNNING)) + recallable
        released = self.in_state(State.RELEASED)
        alive = len(self.members) - len(released)
        existing = len(self.members) + sum(machine.state in ALIVE for machine in self._lingering)
        # Each machine may have one replacement beside it. This is the bound on spending.
        room = min(2 * self.own.maximum, self.own.most_machines) - existing
        launches = 0 if now < self._retry else max(0, min(self.wanted - staying, room))
        return Orders(
            size=alive + launches,
            release=[member.name for member in released] + [m.name for m in self._lingering],
            policy=self.policy,
        )

    def _prepaid(self, now: float) -> set[str]:
        """Return the machines that are billed whether or not they stay. A user's own pace wins."""
        own = self.own
        if own.minimum == own.maximum or own.adapt_interval or own.adapt_wait_count:
            return set()
        young = (m for m in self.in_state(State.RUNNING) if now - m.born < self._pace.least_billed)
        return {member.name for member in young}

    def _review(self, member: Member, holds_data: bool, now: float) -> None:
        policy, member.is_awaited = self.policy, False
        if member.joined is None:
            if policy.start_timeout and now - member.born > policy.start_timeout:
                waited = describe_duration(policy.start_timeout)
                cause = f"it did not join within {waited} (start_timeout)"
                self.fail(member, f"{cause}: {member.queued}" if member.queued else cause, now)
        elif policy.silence_timeout and now - member.heard > policy.silence_timeout:
            cause = describe_silence("it", policy.silence_timeout)
            if member.is_suspended and holds_data:
                member.is_awaited = True
                self.drain(member, f"{SUSPENDED}. It hands its data over when that is resumed")
            else:
                self.fail(member, f"{cause}: {member.trouble}" if member.trouble else cause, now)
        elif self.failures and self._failed < member.joined < now - STABLE_SECONDS:
            self.forgive()
        if not self.pool_answers(now):  # No replacement would come.
            return
        lifetime = (self.own.worker_lifetime or math.inf) * member.lifetime_share
        if not self._is_current(member):
            self.drain(member, OUTDATED)
        elif member.joined is not None and now - member.joined > lifetime:
            self.drain(member, "it reached worker_lifetime")

    def _is_current(self, member: Member) -> bool:
        return member.generation in ("", self.generation)

    def _may_stay(self, member: Member) -> bool:
        """Return whether a leaving machine can be kept, as after an update was rolled back."""
        restored = member.reason == OUTDATED and self._is_current(member)
        return member.joined is not None and (restored or member.reason == SCALE_DOWN)

    def _awaiting_replacement(self, now: float) -> list[Member]:
        """Return the leaving machines that have time to wait for a replacement, newest first."""
        return [
            member
            for member in sorted(self.in_state(State.DRAINING), key=lambda member: -member.born)
            if member.reason != SCALE_DOWN and member.joined is not None and not member.is_awaited
            if member.due is None or member.due - now > self.policy.drain_timeout
        ]

    def _meet_quota(self, member: Member, machine: Machine, now: float) -> None:
        """When quota refuses a replacement, have one old machine leave first to make room."""
        if not self._quota_size and self._awaiting_replacement(now):
            self._quota_size = sum(
                m.joined is not None for m in self.in_state(State.RUNNING, State.DRAINING)
            )
            self._quota_until = now + QUOTA_RELEASE_SECONDS
            if self._makes_room():
                plan = "quota has no room for a replacement, so machines leave one at a time first"
                self._emit(EventKind.QUOTA, member.name, f"{plan}: {machine.cause}")
        if self._makes_room() and machine.state not in ALIVE:  # This refusal was expected.
            member.state, self._retry = State.RELEASED, max(self._retry, now + QUOTA_RETRY_SECONDS)

    def _makes_room(self) -> bool:
        """Return whether old machines leave first. The only machine cannot, if it holds data."""
        size = min(self._quota_size, self.wanted)
        return size > 1 or (size == 1 and not self._holds_data)
