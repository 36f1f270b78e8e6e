"""Money and long work, on a real cluster: what must hold while its parts are busy or broken."""

import os
import re
import signal
import sys
import time

import dask.array
import numpy
import psutil
import pytest
from distributed import Event
from distributed.system import MEMORY_LIMIT

from daskstack import Cluster
from tests.harness import until

BLOCK = """
import time
from daskstack import Cluster
def block():
    until = time.time() + 25
    while time.time() < until:
        pass
with Cluster.from_name({name!r}) as cluster:
    client = cluster.get_client()
    held = client.scatter(41)
    client.run_on_scheduler(block)
    print(client.submit(lambda number: number + 1, held).result())
"""
CUT = """
import time
from distributed import Client
from daskstack.dask_hooks.scheduler_view import SchedulerView
client = Client()
future = client.submit(time.sleep, 60, retries=5)
def fail(dask_scheduler):
    view = SchedulerView(dask_scheduler, "")
    cut = [(key, w.address) for w in view.workers() for key in view.running(w.address)]
    return [view.fail(*its, TimeoutError("walltime")) for its in cut]
while not client.run_on_scheduler(fail):
    time.sleep(0.1)
print(repr(future.exception()))
"""
LIMITS = """
from distributed import Client
print(*Client().run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values())
"""


def python(box, script):
    return box.run("run", box.name, "--", sys.executable, "-c", script).stdout


def test_a_cap_holds_the_size_and_a_failed_update_forgets_no_spending(local_box):
    box = local_box
    assert "$3,600.00 an hour, and at most $" in box.up(n_workers=1, hourly_price=3600).stderr
    assert "It costs $7,200.00 an hour, and at most $" in box.run("scale", box.name, 2).stderr
    box.run("up", box.name, "-cmax_cost=100000")
    assert box.status()["settings"]["max_workers"] == "2"
    until(lambda: box.status()["cost"]["so_far"] > 10)
    before = box.status()
    broken = "-cdask_config.distributed.scheduler.preload=no_such_module"
    box.run("up", box.name, "--yes", broken, status=1)
    after = box.status()
    assert (after["state"], after["deadline"]) == ("running", before["deadline"])
    assert after["cost"]["so_far"] > before["cost"]["so_far"]


@pytest.mark.thorough
@pytest.mark.parametrize("strike", [psutil.Process.kill, psutil.Process.suspend])
def test_a_dead_or_frozen_keeper_is_replaced_with_nobodys_help(local_box, strike):
    box = local_box
    box.up(n_workers=0)
    (keeper,) = (each for each in box.processes(".keeper") if os.getsid(each.pid) == each.pid)
    strike(keeper)
    until(lambda: "was replaced" in box.run("logs", box.name, "keeper").stdout)
    box.run("scale", box.name, 1)
    assert (
        python(box, "import distributed as d; print(d.Client().submit(abs, -7).result())") == "7\n"
    )


@pytest.mark.thorough
def test_a_scheduler_that_computes_for_longer_than_silence_timeout_is_not_dead(local_box):
    local_box.up(n_workers=1, silence_timeout="8s")
    assert python(local_box, BLOCK.format(name=local_box.name)) == "42\n"


@pytest.mark.thorough
def test_four_workers_are_promised_no_more_than_the_host_has_and_a_cut_task_fails(local_box):
    local_box.up(n_workers=4, worker_memory="")
    assert 0.9 < sum(map(int, python(local_box, LIMITS).split())) / MEMORY_LIMIT <= 1
    assert python(local_box, CUT) == "TimeoutError('walltime')\n"


@pytest.mark.thorough
def test_an_owner_that_is_killed_early_leaves_no_stack_and_no_process(local_box):
    box = local_box
    owner = box.start("run", box.name, *box.flags(n_workers=0), "--", "true")

    def hosts():
        found = psutil.process_iter(["cmdline"])
        lines = (" ".join(process.info["cmdline"] or ()) for process in found)
        return [line for line in lines if "pulumi-language" in line and str(box.home) in line]

    until(hosts)
    owner.kill()
    until(lambda: not hosts() and box.name not in box.run("ls").stdout)


@pytest.mark.thorough
def test_workers_that_are_there_make_room_for_new_ones_and_keep_their_data(local_box, capsys):
    def limits():
        own = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        known = client.scheduler_info(n_workers=-1)["workers"]
        return [limit for a, limit in own.items() if limit == known[a]["memory_limit"]]

    with Cluster(local_box.name, n_workers=1, hourly_price=1) as cluster:
        held = (client := cluster.get_client()).scatter("kept")
        cluster.scale(4)
        until(lambda: limits() == [MEMORY_LIMIT // 4] * 4)
        assert (held.result(), local_box.events("restart")) == ("kept", [])
        client.restart()
        assert limits() == [MEMORY_LIMIT // 4] * 4
        assert client.scheduler_info()["total_memory"] == MEMORY_LIMIT // 4 * 4
        cluster.adapt(minimum=1, maximum=1)
        until(lambda: limits() == [MEMORY_LIMIT // 2])
    assert re.findall(r"costs \$(\d).00 an hour", capsys.readouterr().err) == ["1", "4", "1"]


OWNER = """
import os, signal, time
from daskstack import Cluster
client = Cluster({name!r}, n_workers=0, connect_timeout="3s").get_client()
client.loop.add_callback(client._run_on_scheduler, time.sleep, 20)
time.sleep(2)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.thorough
def test_a_cluster_ends_though_its_scheduler_was_busy_when_its_owner_was_killed(local_box):
    local_box.python(OWNER.format(name=local_box.name), status=-signal.SIGKILL)
    until(lambda: not local_box.running(), timeout=120)
    assert "the process that owned it was killed" in local_box.events("ended")[0]


LARGE = """
import numpy, os, time
from daskstack import Cluster
with Cluster.from_name({name!r}) as cluster:
    client = cluster.get_client()
    (first,) = client.nthreads()
    large = client.submit(numpy.arange, 45_000_000, key="large")
    assert client.submit(len, large).result()
    cluster.scale(2)
    client.wait_for_workers(2)
    client.run(lambda: os.kill(os.getpgrp(), 15), workers=[first])
    while first in client.nthreads():
        time.sleep(0.2)
    print(client.submit(lambda array: int(array[-1]), large).result())
"""


@pytest.mark.thorough
def test_a_result_above_half_of_a_workers_memory_drains(local_box):
    local_box.up(n_workers=1, worker_memory="700MB")
    assert python(local_box, LARGE.format(name=local_box.name)) == "44999999\n"
    assert local_box.events("drain") == ["leaving: SIGTERM"]
    assert local_box.events("data-lost") == local_box.events("restart") == []


@pytest.mark.thorough
def test_scaling_down_does_not_restart_a_real_shuffle(local_box):
    def slow_tail(block, block_id):
        if block_id == (3, 0):
            Event("released").wait()
        return block

    def participants(dask_scheduler):
        shuffles = dask_scheduler.plugins["shuffle"].active_shuffles.values()
        return sum(len(each.participating_workers) for each in shuffles)

    with Cluster(local_box.name, n_workers=2, worker_threads=2) as cluster:
        client = cluster.get_client()
        array = dask.array.ones((8, 8), chunks=(2, 8)).map_blocks(
            slow_tail, meta=numpy.ones((0, 0))
        )
        with dask.config.set({"array.chunk-size": "128B"}):  # Or Dask would first join the chunks.
            total = client.compute(array.rechunk((8, 2), method="p2p").sum())
        until(lambda: client.run_on_scheduler(participants) == 2)
        cluster.scale(1)
        until(lambda: "draining" in cluster.workers.values())
        long_enough = time.monotonic() + 5  # An idle machine with no shuffle would be gone by then.
        until(lambda: time.monotonic() > long_enough)
        assert len(client.nthreads()) == 2
        Event("released").set()
        assert total.result() == 64
        until(lambda: len(client.nthreads()) == 1)
        assert "restarted due to" not in local_box.run("logs", local_box.name).stdout
