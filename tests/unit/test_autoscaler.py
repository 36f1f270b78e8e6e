"""The autoscaler's decisions, with the real drain and pool loop around it."""

import random

from daskstack.model.machines import Machine, State
from daskstack.model.messages import Listing
from daskstack.node.scheduler.autoscaler import Autoscaler
from daskstack.settings import schema
from tests.unit.world import World


def world_of(boot_seconds=4, **settings):
    world = World(**{"n_workers": 1, "idle_timeout": "none"} | settings)
    world.pool.boot_seconds = boot_seconds, boot_seconds
    return world


def test_booting_machines_are_counted_and_leave_first():
    world = world_of(100).run(150)
    (first,) = world.hosts()
    world.scale(3)
    assert world.run(50).pool.launched == 3
    world.scale(1)
    assert world.run(6).pool.alive() == [first]


def test_a_leaving_machine_is_kept_if_it_is_needed_again():
    world = world_of(n_workers=2).run(20)
    for host in world.hosts():
        host.busy_until = 10**6
    world.scale(1)
    assert world.run(10).states() == ["draining", "running"]
    world.scale(2)
    assert world.run(10).states() == ["running", "running"]
    assert world.pool.launched == 2
    assert all(host.accepting for host in world.hosts())


def test_a_machine_works_until_its_replacement_has_joined():
    world = world_of(40).run(60)
    (old,) = world.hosts()
    world.pool.generation = "second"
    assert world.run(30).states() == ["draining", "starting"]
    assert old.accepting
    assert [host.generation for host in world.run(30).hosts()] == ["second"]


def test_a_crash_loop_backs_off_and_recovers():
    world = world_of(n_workers=2)
    world.pool.broken_generations = {"first"}
    assert world.run(100).pool.launched <= 2 * 7
    assert "in a row" in world.controller.report().problem
    world.pool.broken_generations = set()
    assert world.run(400).states() == ["running"] * 2
    assert not world.controller.report().problem


def test_machines_that_fail_together_count_once():
    world = world_of(n_workers=3)
    world.pool.broken_generations = {"first"}
    assert len(world.run(8).said("machine-lost")) == 3
    assert world.said("crash-loop") == []


def test_a_withdrawn_machine_is_no_failure_and_drains_if_it_has_joined():
    said = []
    policy = schema.validate({}).policy(0)
    scaler = Autoscaler(policy, policy.by_pool["default"], lambda *event: said.append(event))
    scaler.join(scaler.meet("joined", 0), 0)
    machines = [
        Machine(name, name, "worker", state, withdrawn=True)
        for name, state in [("joined", State.RUNNING), ("up", State.RUNNING), ("out", State.EXITED)]
    ]
    scaler.observe(Listing("", machines), 1)
    assert (scaler.failures, said) == (0, [])
    assert scaler.orders(1).release == ["up", "out"]


def test_a_machine_that_never_joins_is_given_up():
    world = world_of(10**6, start_timeout="1m").run(70)
    assert "did not join within 1m" in world.said("machine-lost")[0]
    assert [host.name for host in world.pool.alive()] == ["w1"]


def test_lifetimes_are_staggered_and_never_exceeded():
    world = world_of(n_workers=10, worker_lifetime="1000s")
    counts = [len(world.run(750).said("drain"))]
    counts += [len(world.run(10).said("drain")) for _ in range(26)]
    assert sorted(set(counts)) == list(range(counts[0], 11))
    assert counts[0] <= 1


def test_any_demand_settles_at_the_size_asked_for():
    chance = random.Random(0)
    for _ in range(50):
        world = world_of(chance.randrange(1, 20))
        for _ in range(10):
            world.scale(wanted := chance.randrange(1, 6))
            world.run(chance.randrange(2, 15))
        assert world.run(30).states() == ["running"] * wanted
        assert len(world.pool.alive()) == wanted


def test_a_wait_for_capacity_is_no_failure_until_start_timeout():
    said = []
    policy = schema.validate({"target": "aws", "n_workers": 1}).policy(0)
    autoscaler = Autoscaler(
        policy, policy.by_pool["default"], lambda kind, machine, message: said.append(message)
    )

    def list_at(now, machine):
        autoscaler.observe(Listing(generation="", machines=[machine]), now)
        autoscaler.plan(1, {}, now)
        return autoscaler.orders(now)

    def waiting(name):
        return Machine("", name, "worker", State.QUEUED, cause="sold out")

    assert [list_at(now, waiting("first")).size for now in (0, 400, 800)] == [1, 1, 1]
    assert list_at(850, Machine("i-1", "worker-1", "worker", State.RUNNING)).size == 1
    assert (said, autoscaler.failures) == ([], 0)

    list_at(860, waiting("second"))
    assert list_at(860 + 901, waiting("second")).release == ["second"]
    assert said[-1] == "lost: it did not join within 15m (start_timeout): sold out"


def test_a_suspended_machine_is_replaced_and_is_waited_for_only_if_it_holds_data():
    world = world_of(n_workers=2).run(20)
    holder, empty = world.hosts()
    keys = set(world.scatter(holder, 3))
    for host in (holder, empty):
        host.frozen = host.suspended = True
    assert world.run(3600).states() == ["draining", "running", "running"]
    assert [cause.partition(": it")[0] for cause in world.said("machine-lost")] == ["lost"]
    holder.frozen = holder.suspended = False
    assert (world.run(60).states(), world.keys()) == (["running", "running"], keys)


def test_a_suspension_uses_up_none_of_a_drains_time():
    world = world_of().run(20)
    (host,) = world.hosts()
    keys, world.pool.sold_out = set(world.scatter(host, 3)), True
    host.due = world.now + 600
    world.run(10)
    host.frozen = host.suspended = True
    host.due += 3600
    world.run(3600).pool.sold_out = host.frozen = False
    world.run(4)  # The next listing of the queue comes a little later.
    host.suspended = False
    assert (world.run(60).states(), world.keys()) == (["running"], keys)


def test_a_free_gpu_is_chosen_before_a_leaving_machines():
    pools = world_of().controller.pools
    assert [pools.assign_gpus(name, ["a", "b", "c"], 1, 0) for name in "vw"] == [["a"], ["b"]]
    pools["default"].drain(pools["default"].members["w"], "it reached worker_lifetime")
    assert [pools.assign_gpus(name, ["a", "b", "c"], 1, 0) for name in "xy"] == [["c"], ["b"]]
