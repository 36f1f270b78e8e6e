"""The count of spending, and the cap."""

import random
import time
from contextlib import suppress

import pytest
from msgspec.structs import replace

from daskstack import ConfigError
from daskstack.model import costs
from daskstack.model.cluster import Rates
from daskstack.model.costs import Spending
from daskstack.node.scheduler.controller import Controller
from daskstack.node.scheduler.meter import Meter
from daskstack.settings import schema, text
from tests.unit.world import World

DOLLAR_A_SECOND = {"hourly_price": 3600, "idle_timeout": "none"}


def test_the_count_follows_each_machines_own_life_and_market():
    world = World(target="aws", spot_policy="spot_with_fallback", n_workers=2, idle_timeout="none")
    world.run(100).pool.sold_out = True
    world.scale(5)
    world.run(300).scale(1)
    spending = world.run(300).controller.report().spending
    assert spending.so_far == pytest.approx(world.bill, rel=0.01)
    assert spending.hourly == sum(host.rate for host in world.alive())


def test_with_no_price_the_spending_is_unknown_until_one_is_given():
    world = World(n_workers=1, idle_timeout="none").run(100)
    assert world.controller.report().spending is None
    spending = world.up(hourly_price=3600).run(10).controller.report().spending
    assert spending.so_far == pytest.approx(110, abs=4)


@pytest.mark.parametrize("size", [1, [0, 8]])
def test_with_no_cloud_nearly_all_of_the_cap_is_used_and_clients_are_warned(size):
    world = World(n_workers=size, max_cost=1000, **DOLLAR_A_SECOND)
    world.dask.backlog, world.dask.task_seconds = 1, 10**6
    assert "max_cost" in world.run(2000).ended
    assert 900 < world.bill < 1000
    (warning,) = (event for event in world.events if event["kind"] == "cost")
    assert "daskstack up etl -c max_cost=2000" in warning["message"]
    assert world.now - warning["at"] > 100


def test_the_cap_holds_while_the_scheduler_is_frozen():
    world = World(n_workers=4, max_cost=1000, **DOLLAR_A_SECOND).run(50)
    for _ in range(500):
        world.step(stalled=True)
    assert world.alive() == []
    assert world.bill < 1000


def test_a_live_cap_can_be_raised_but_not_lowered_below_what_is_spent():
    world = World(n_workers=1, max_cost=200, **DOLLAR_A_SECOND).run(170)
    hosts = world.alive()
    with pytest.raises(ConfigError, match=r"\$100.00, which is too little. \$1\d\d.\d\d is spent"):
        world.up(max_cost=100)
    with pytest.raises(ConfigError, match="lower n_workers"):
        world.up(max_cost=200, n_workers=50)
    assert not world.up(max_cost=500, n_workers=1).run(200).ended
    assert world.alive() == hosts


def cloud_policy(**settings):
    policy = schema.validate({"target": "aws", "hourly_price": 1} | settings).policy(0)
    return replace(policy, scheduler_rate=0.5)


def test_a_cloud_is_given_the_time_at_which_the_largest_cluster_would_have_spent_the_cap():
    policy = cloud_policy(n_workers=[0, 10], max_cost=23)
    budget = costs.renew(policy, None, None, 0)
    assert (policy.by_pool["default"].group_size, budget.cutoff) == (11, 2 * 3600 - 300)
    idle = Spending(3000, 0.5, 0.5)
    assert costs.renew(policy, budget, idle, 3000) == budget, "an unchanged `up` changes nothing"
    assert costs.renew(policy, budget, Spending(6000, 1, 0.5), 6000).cutoff > 12_000
    assert costs.renew(policy, budget, None, 6000) == budget, "with no count, nothing is given back"


def test_a_cap_too_small_to_start_is_refused_with_one_that_is_not():
    with pytest.raises(ConfigError, match=r"Raise max_cost to at least 0\.97"):
        costs.renew(cloud_policy(max_cost=0.5), None, None, 0)
    assert costs.renew(cloud_policy(max_cost=0.97), None, None, 0).cutoff > 600
    with pytest.raises(ConfigError, match="price of the workers is unknown"):
        costs.require_affordable(schema.validate({"max_cost": 5}).policy(0))


def test_no_history_of_updates_lets_a_cloud_cluster_spend_more_than_its_cap():
    """Old machines stay for one update. After the last, the cluster is as large as it may be."""
    for seed in range(500):
        chance, now, spent, rate = random.Random(seed), 0, 0, 0
        budget = logged = None
        for _ in range(6):
            size, price = chance.randint(1, 20), chance.choice([0.1, 1, 5])
            asked = cloud_policy(n_workers=size, max_cost=chance.choice([20, 100]))
            with suppress(ConfigError):
                priced = replace(
                    asked.by_pool["default"], rates=Rates({"a": price / 2, "b": price})
                )
                asked = replace(asked, by_pool={"default": priced})
                budget, policy = costs.renew(asked, budget, logged, now), asked
            if not budget:
                continue
            worst = costs.most_hourly(policy, logged)
            end = budget.cutoff + costs.CLOUD_LAG_SECONDS
            assert spent + worst * (end - now) / 3600 <= policy.max_cost + 1e-9, seed
            pool = policy.by_pool["default"]
            count, dearest = chance.randint(0, pool.group_size), pool.rates.dearest
            rate, seconds = 0.5 + count * dearest, chance.random() * (budget.cutoff - now)
            now, spent = now + seconds, spent + rate * seconds / 3600
            logged = Spending(now, spent, rate, {"default": (count, dearest)})


@pytest.mark.parametrize("written", ["12.50", "$12.50", '"$12.5"', "12.5 USD", "US$ 12.50"])
def test_a_cap_is_read_as_people_write_dollars(written):
    assert schema.validate(text.from_file(f"max_cost: {written}", "f")).max_cost == 12.5


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("max_cost=12,50", "decimal comma"),
        ("max_cost=€50", "another currency, €"),
        ("max_cost=50 EUR", "another currency, EUR"),
        ("max_cost=0", "A shell reads $50 as 0"),
        ("max_cost=", "your shell read $5"),
        ("max_cost=-5", "not an amount"),
        ("max_cost=inf", "not an amount"),
        ("pools.gpu.max_cost=5", "In pool gpu, max_cost is set, but it cannot differ"),
        ("pools.gpu.environ.A=1", "In pool gpu, environ is set, but it cannot differ"),
        ("pools.gpu.n_worker=1", "In pool gpu, n_worker is not a setting. Did you mean n_workers?"),
        ("pools.default.n_workers=1", "The top level is the pool default"),
        ("pools.GPU_1.n_workers=1", "lowercase letters"),
        ("pools=[gpu]", "pools"),
        ("worker_resources.BIG=yes", "gives BIG no amount"),
    ],
)
def test_bad_input_is_refused_by_name(pair, cause):
    with pytest.raises(ConfigError) as caught:
        schema.validate(schema.merge(text.from_pair(pair)))
    assert cause in str(caught.value)


def test_a_new_cap_counts_what_a_larger_cluster_has_spent():
    logged = Spending(5 * 3600, 300, 2.5)
    budget = costs.renew(cloud_policy(n_workers=2, max_cost=320), None, logged, logged.time)
    assert budget.worst.so_far == 300


def test_the_time_of_a_cluster_that_is_made_smaller_moves_only_once_it_is():
    large = costs.renew(cloud_policy(n_workers=[0, 10], max_cost=23), None, None, 0)
    small = costs.renew(policy := cloud_policy(n_workers=1, max_cost=23), large, None, 0)
    assert small.cutoff == large.cutoff
    assert costs.renew(policy, small, Spending(6000, 3, 1.5), 6000).cutoff > 30_000


@pytest.mark.parametrize(
    ("target", "own"),
    [("aws", {"worker_vm_types": ["p4d.24xlarge"]}), ("slurm", {"worker_gpu": 1})],
)
def test_a_pool_of_other_machines_does_not_inherit_their_price(target, own):
    spec = schema.validate({"target": target, "hourly_price": 0.2, "pools": {"big": own}})
    assert spec.by_pool["big"].hourly_price is None


def test_a_clock_that_steps_back_takes_nothing_off_the_count(monkeypatch):
    world = World(n_workers=1, hourly_price=3600)
    controller = Controller(world.dask, world.controller.identity, world.policy, {}, Meter(0))
    before, real = controller.spending().time, time.time
    monkeypatch.setattr(time, "time", lambda: real() - 60)
    assert controller.spending().time >= before
