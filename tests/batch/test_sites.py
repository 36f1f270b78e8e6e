"""What a site may do to a cluster's jobs: refuse, drop, limit, suspend or kill them."""

import json
import os
import time
from datetime import datetime

import pytest

from tests.conftest import on
from tests.harness import until

everywhere = on("slurm", "pbs", "lsf")
SUSPEND = {
    "slurm": ("scontrol suspend", "scontrol resume"),
    "pbs": ("qsig -s suspend", "qsig -s resume"),
    "lsf": ("bstop", "bresume"),
}


@on("pbs")
@pytest.mark.parametrize(("queue", "asked"), [("route", "00:02:00"), ("open", "00:15:00")])
def test_a_time_limit_is_found_behind_a_routing_queue_and_on_the_server(box, queue, asked):
    shown = box.run("preview", box.name, *box.flags(queue=queue, walltime="20m")).stdout
    assert f"walltime={asked}" in shown


@on("pbs")
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"worker_cpu": 64}, "Can Never Run: Insufficient amount of resource: ncpus"),
        ({"worker_gpu": 1}, "Unknown resource: ngpus. This site counts no GPUs by that name"),
        (
            {"queue": "route", "job_extra_directives": ["-l walltime=01:00:00"]},
            "It may ask for more time or CPUs than the queue allows",
        ),
    ],
    ids=["never runs", "no GPUs", "dropped"],
)
def test_a_job_that_cannot_run_fails_up_with_the_cause(box, settings, cause):
    error = box.up(n_workers=1, status=1, **settings).stderr.partition("error:")[2]
    assert cause in error
    assert "next try" not in error
    assert until(lambda: not box.leftovers())


@on("pbs", "lsf")
@pytest.mark.thorough
def test_an_update_works_at_a_users_own_limit(box):
    box.up(n_workers=2, queue="lim")
    before = box.ids("worker")
    box.run("up", box.name, "-cworker_memory=900MB")
    assert (len(box.ids("worker") - before), len(box.events("quota"))) == (2, 1)


@everywhere
@pytest.mark.thorough
def test_a_suspended_job_keeps_its_data_and_its_walltime(box, start):
    def first_try_hangs(job, variable=box.target.variable):
        return time.sleep(600 * (os.environ[variable] == job))

    impatient = {"distributed.scheduler.worker-ttl": "40s"}
    _, client = start(n_workers=1, silence_timeout="35s", queue="short", dask_config=impatient)
    held, (job,) = client.scatter("kept"), box.ids("worker")
    running = client.submit(first_try_hangs, job)
    until(lambda: any(client.processing().values()))
    suspend, resume = (command.split() for command in SUSPEND[box.target.name])
    box.target.run(box, *suspend, job)
    began = time.monotonic()
    assert "has suspended its job" in until(lambda: box.events("drain"))[0]
    assert running.result(timeout=90) is None
    until(lambda: time.monotonic() - began > 120)  # The job's whole walltime.
    box.target.run(box, *resume, job)
    until(lambda: job not in dict(box.target.jobs(box)))
    assert (held.result(timeout=60), box.events("machine-lost")) == ("kept", [])


@everywhere
@pytest.mark.thorough
def test_a_worker_that_is_released_ends_its_own_job(box):
    box.up(n_workers=2)
    box.run("scale", box.name, 1)
    until(lambda: len([name for _, name in box.target.jobs(box) if box.name in name]) == 1)
    assert (box.target.killed(box), box.events("machine-lost")) == ([], [])
    assert "did not release it" not in box.run("logs", box.name).stdout


@on("pbs")
@pytest.mark.thorough
def test_a_job_that_is_killed_while_it_drains_names_the_sites_delay(box, start):
    class Slow:
        def __reduce__(self):
            time.sleep(60)

    _, client = start(n_workers=1)
    held, (job,) = client.submit(Slow), box.ids("worker")
    until(held.done)
    box.target.run(box, "qdel", job)
    (cause,) = until(lambda: box.events("machine-lost"))
    assert "PBS has killed it, and waited only for the site's kill_delay" in cause


@on("pbs")
@pytest.mark.thorough
def test_a_schedulers_short_job_is_the_clusters_end(box):
    said = box.up(n_workers=0, scheduler_queue="open").stderr
    (row,) = json.loads(box.run("ls", "--json").stdout)
    left = datetime.fromisoformat(row["deadline"]).timestamp() - time.time()
    assert 0 < left <= 15 * 60
    assert f"It ends at {row['deadline']}" in said
    assert box.status()["deadline"] == row["deadline"]


@everywhere
@pytest.mark.thorough
def test_with_the_server_down_status_still_reports_and_destroy_ends_the_nodes(box):
    box.up(n_workers=1)
    down = box.target.go_down(box)
    assert "running" in box.run("status", box.name, **down).stdout
    said = box.run("destroy", box.name, "--yes", status=3, **down).stderr
    assert "was told to end its machines now" in said
    until(lambda: not box.running())
    assert not list(box.home.glob("clusters/*/jobs/*.config"))  # So no queued job would stay.


@on("pbs")
@pytest.mark.thorough
def test_a_scheduler_in_the_queue_keeps_the_engine_from_being_taken_for_stuck(box):
    up = box.start_up(n_workers=0, scheduler_queue="closed")
    assert any("the scheduler to start (1m" in line for line in up.stderr)
    up.terminate()
    up.communicate()
    assert until(lambda: not box.leftovers())
