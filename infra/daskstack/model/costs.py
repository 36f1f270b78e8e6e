"""The arithmetic of spending, in dollars. It does no I/O.

A cap is kept as a time: the moment at which the money would run out if every pool were as large
and as dear as it may be. Whatever happens, a cluster that ends by then has kept its cap.
"""

import math
from collections.abc import Iterable

from daskstack.errors import ConfigError
from daskstack.model.cluster import DEFAULT_POOL, Policy
from daskstack.model.codec import Message

HOUR = 3600
CLOUD_LAG_SECONDS = 300  # How long after its time a cloud may take to end frozen machines.
WATCHDOG_LAG_SECONDS = 2
LEAST_CLOUD_SECONDS = 600  # A cluster that has less time than this may not even start.
LEAST_SECONDS = 10
LONGEST_NOTICE_SECONDS = 3600
LONGEST_SECONDS = 364 * 86400  # Google's timers know no year.


class Spending(Message, frozen=True):
    """Says what a cluster has cost up to a time, and what it was costing then."""

    time: float
    so_far: float
    hourly: float = 0
    machines: dict[str, tuple[int, float]] = {}  # noqa: RUF012  By pool: how many, and the top rate.

    def at(self, time: float, hourly: float | None = None) -> float:
        """Return the total at a later time, if the rate stays as it is, or is `hourly`."""
        rate = self.hourly if hourly is None else hourly
        return self.so_far + rate * max(time - self.time, 0) / HOUR


class Budget(Message, frozen=True):
    """Records how a cloud cluster's cap was turned into the time at which the cloud ends it."""

    max_cost: float
    planned: float  # The most an hour that the settings allow.
    worst: Spending  # The most that it had spent then, and may spend an hour from then on.
    cutoff: float


def hourly(policy: Policy, largest: bool) -> float:
    """Return the rate of a priced cluster at the top or the bottom of its `n_workers`."""
    return policy.scheduler_rate + sum(
        (its.maximum if largest else its.minimum) * its.rates.of()
        for its in policy.by_pool.values()
        if its.rates
    )


def most_hourly(policy: Policy, now: Spending | None = None) -> float:
    """Return the highest rate that the policy allows, with any machines left from an older one."""
    bounds = {n: (p.most_machines, p.rates.dearest) for n, p in policy.by_pool.items() if p.rates}
    total = policy.scheduler_rate + sum(count * rate for count, rate in bounds.values())
    for pool, (count, rate) in now.machines.items() if now else ():
        most, dearest = bounds.get(pool, (0, 0))
        total += count * max(rate - dearest, 0) + max(count - most, 0) * dearest
    return total


def funded_until(max_cost: float, worst: Spending, lag: float) -> float:
    """Return when to end a cluster that may spend at this rate, and takes `lag` seconds to end."""
    seconds = (max_cost - worst.so_far) / worst.hourly * HOUR if worst.hourly else math.inf
    return worst.time + min(seconds, LONGEST_SECONDS) - lag


def settle(policy: Policy, before: Budget | None, logged: Spending | None, now: float) -> Budget:
    """Work out a cloud cluster's cutoff. `logged` is the last count that its scheduler made."""
    assert policy.max_cost
    highest = most_hourly(policy, logged)
    if before:
        known = [before.worst, *filter(None, [logged])]
        spent = min(each.at(now, before.worst.hourly) for each in known)
    else:
        spent = (logged or Spending(policy.created, 0)).at(now, highest)
    # An `up` may stop after it has moved the cloud's timer, and before it has lowered the sizes.
    rate = max(highest, before.planned if before else 0)
    worst = Spending(now, max(spent, logged.so_far if logged else 0), rate)
    cutoff = math.floor(funded_until(policy.max_cost, worst, CLOUD_LAG_SECONDS))
    return Budget(policy.max_cost, most_hourly(policy), worst, cutoff)


def renew(policy: Policy, before: Budget | None, logged: Spending | None, now: float) -> Budget:
    """Return the budget that an `up` leaves. It changes only with the settings, or near its end."""
    require_prices(policy)
    budget = settle(policy, before, logged, now)
    if before and (before.max_cost, before.planned) == (budget.max_cost, budget.planned):
        gains = budget.cutoff > before.cutoff + CLOUD_LAG_SECONDS
        return budget if gains and is_near(before.worst.time, before.cutoff, now) else before
    if not before or budget.cutoff < before.cutoff:
        require_enough(budget.max_cost, budget.worst, CLOUD_LAG_SECONDS + LEAST_CLOUD_SECONDS)
    return budget


def is_near(start: float, end: float, now: float) -> bool:
    """Return whether now is in the last quarter before an end, and in its last hour."""
    return end - now <= min((end - start) / 4, LONGEST_NOTICE_SECONDS)


def require_prices(policy: Policy) -> None:
    unpriced = [name for name, its in policy.by_pool.items() if not its.rates]
    if policy.max_cost and unpriced:
        key = "hourly_price" if unpriced[0] == DEFAULT_POOL else f"pools.{unpriced[0]}.hourly_price"
        raise ConfigError(
            f"max_cost cannot be kept, since the price of {_workers_of(unpriced)} is unknown. "
            f"Give the dollars an hour for one machine in {key}, or remove max_cost."
        )


def require_affordable(policy: Policy) -> None:
    """Refuse a cap that a new cluster could not keep, on a target that is not a cloud."""
    require_prices(policy)
    if policy.max_cost:
        require_enough(policy.max_cost, Spending(0, 0, most_hourly(policy)), LEAST_SECONDS)


def require_enough(max_cost: float, worst: Spending, seconds: float) -> None:
    if (needed := worst.at(worst.time + seconds)) > max_cost:
        spent = f"{dollars(worst.so_far)} is spent, and it" if worst.so_far >= 0.01 else "It"
        raise ConfigError(
            f"max_cost is {dollars(max_cost)}, which is too little. {spent} takes "
            f"{dollars(needed - worst.so_far)} to start and end machines that may cost "
            f"{dollars(worst.hourly)} an hour. Raise max_cost to at least "
            f"{math.ceil(needed * 110) / 100:.2f}, or lower n_workers and max_workers."
        )


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def _workers_of(pools: Iterable[str]) -> str:
    return " and ".join("the workers" if p == DEFAULT_POOL else f"pool {p}" for p in pools)
