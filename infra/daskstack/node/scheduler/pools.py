"""The scheduler's pools by name, and the changes that clients make to their policies."""

import math
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from daskstack.errors import ConfigError
from daskstack.model import events
from daskstack.model.cluster import DEFAULT_POOL, Policy, PoolPolicy
from daskstack.model.events import Emit
from daskstack.model.machines import State, pool_of
from daskstack.model.targets import Target
from daskstack.node.scheduler.autoscaler import Autoscaler, Member

Changes = dict[str, Any]  # Fields of a Policy. In `by_pool`, None removes a pool.


class Pools(dict[str, Autoscaler]):
    """Holds one autoscaler for each pool. A removed pool stays until its machines have drained."""

    def __init__(self, cluster: str, policy: Policy, emit: Emit, target: Target) -> None:
        self._cluster, self._emit, self._target = cluster, emit, target
        self.apply(policy, 0)

    def meet(self, machine: str, now: float) -> tuple[Autoscaler, Member] | None:
        """Return a machine and its pool, unless it has already come and gone."""
        pool = self.get(pool_of(machine))
        member = pool.meet(machine, now) if pool else None
        return (pool, member) if pool and member else None

    def in_state(self, *states: State) -> list[Member]:
        return [member for pool in self.values() for member in pool.in_state(*states)]

    def staying(self) -> list[Member]:
        return self.in_state(State.STARTING, State.RUNNING)

    def assign_gpus(self, machine: str, devices: list[str], count: int, now: float) -> list[str]:
        """Choose free GPUs, or else those of a leaving machine, or else the least used."""
        kept = Counter(device for member in self.staying() for device in member.gpus)
        leaving = {device for member in self.in_state(State.DRAINING) for device in member.gpus}
        chosen = sorted(devices, key=lambda device: (kept[device], device in leaving))[:count]
        if found := self.meet(machine, now):
            found[1].gpus = chosen
        return chosen

    def retired(self) -> tuple[str, ...]:
        return tuple(name for name in self if name not in self.policy.by_pool)

    def drop_emptied(self) -> None:
        for name in self.retired():
            if self[name].is_empty():
                del self[name]

    def changed(self, changes: Changes) -> Policy:
        """Return the policy with these changes, or raise if they cannot be made."""
        by_pool = dict(self.policy.by_pool)
        for name, own in changes.get("by_pool", {}).items():
            if own is None:
                by_pool.pop(name, None)
            elif name in by_pool or "ceiling" in own:  # A new pool comes with a whole policy.
                by_pool[name] = self._change_pool(name, by_pool.get(name), own)
            else:
                raise ConfigError(events.describe_unknown_pool(self._cluster, name, self.policy))
        return msgspec.convert(asdict(self.policy) | changes | {"by_pool": by_pool}, Policy)

    def apply(self, policy: Policy, now: float) -> None:
        self.policy = policy
        # An agent's pool, and its right to list that, may come minutes after the scheduler.
        listed = math.inf if self._target.pool_loop == "agent" else now
        for name, own in policy.by_pool.items():
            if name not in self:
                self[name] = Autoscaler(policy, own, self._emit, self._target.pace, listed)
        for name, pool in self.items():
            pool.policy = policy
            pool.own = policy.by_pool.get(name) or replace(pool.own, minimum=0, maximum=0)

    def _change_pool(self, name: str, before: PoolPolicy | None, changes: Changes) -> PoolPolicy:
        own = msgspec.convert((asdict(before) if before else {}) | changes, PoolPolicy)
        if changes.get("maximum", 0) > own.ceiling:
            key = "max_workers" if name == DEFAULT_POOL else f"pools.{name}.max_workers"
            raise ConfigError(
                f"{own.maximum} workers is more than max_workers, {own.ceiling}. Raise it: "
                f"daskstack up {self._cluster} -c {key}={own.maximum}"
            )
        minimum, maximum = (min(n, own.ceiling) for n in (own.minimum, own.maximum))
        return replace(own, minimum=minimum, maximum=maximum)
