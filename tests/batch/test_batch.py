import os
import secrets
import signal
import sys
import time
from types import SimpleNamespace

import pytest
from distributed import wait

from daskstack import Cluster
from daskstack.engine import state
from daskstack.targets.batch import jobs
from daskstack.targets.common.keeper.backend import free_endpoint
from tests.conftest import available, on
from tests.harness import until
from tests.harness.data import load
from tests.harness.targets import docker

# Another login node shares our files and our network, and has its own name and processes.
UNSHARED = ["--map-current-user", "--keep-caps", "--uts", "--pid", "--fork", "--mount-proc"]
RENAMED = (
    "import os, socket, sys; socket.sethostname('login2'); os.execvp(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture(scope="module", params=["slurm", "pbs", "lsf"])
def target(request):
    return available(request.param)


def elsewhere(box, *command):
    return box.run(*UNSHARED, sys.executable, "-c", RENAMED, *command, program="unshare")


def test_preview_prints_the_script_and_the_effective_times(box):
    settings = {"queue": "short", "walltime": "1h", "account": "0123", "worker_memory": "24GB"}
    flags = box.flags(**settings, job_script_prologue=["module load it"], worker_cpu=4)
    shown = box.run("preview", box.name, *flags).stdout
    expected = {
        "slurm": ["#SBATCH -A 0123", "--mem=23G", "--cpus-per-task=4", "-t 00:02:00"],
        "pbs": ["#PBS -A 0123", "ncpus=4:mem=22889mb", "walltime=00:02:00"],
        "lsf": ['#BSUB -P "0123"', "-n 4", "-W 00:02"],
    }
    times = "asks for 2m, since queue short allows no more. It is relieved after 1m2s to 1m18s"
    wanted = [*expected[box.target.name], "module load it", times]
    assert [text for text in wanted if text not in shown] == []
    assert box.leftovers() == []
    assert "nowhere" in box.up(interface="nowhere", status=2).stderr.partition("lo (127.0.0.1)")[0]
    refused = box.up(queue="absent", status=None)
    assert refused.returncode
    refusals = ("invalid partition", "Unknown queue", "No such queue")
    assert any(words in refused.stderr for words in refusals)


@pytest.mark.thorough
def test_pending_jobs_are_waited_for_with_the_reason_and_only_ours_are_cancelled(box):
    unrelated = box.target.submit_unrelated(box)
    box.up(n_workers=2)
    working = box.ids("worker")
    assert "cannot change on a batch system" in box.up(cluster_timeout="1h", status=2).stderr
    up = box.start_up(queue="closed", n_workers=3)
    reasons = ("PartitionDown", "Queue not started", "inactivated")
    assert any(any(reason in line for reason in reasons) for line in up.stderr)

    def three_queued():
        found = [machine for machine in box.status()["machines"] if machine["state"] == "queued"]
        return len(found) == 3 and found

    assert all(machine["reason"] for machine in until(three_queued))
    with Cluster.from_name(box.name) as cluster:  # They work until their relief has come.
        assert cluster.get_client().submit(abs, -1).result(timeout=60) == 1
    assert box.ids("worker", "draining") == working
    up.kill()
    up.communicate()
    box.destroy()
    assert box.leftovers() == []
    assert [id for id, _ in box.target.jobs(box)] == [unrelated]


@pytest.mark.thorough
def test_the_queue_fails_up_only_if_start_timeout_was_set(box):
    said = box.up(n_workers=1, queue="closed", start_timeout="20s", status=1).stderr
    assert "start_timeout" in said.partition("error:")[2]
    assert box.leftovers() == []


@pytest.mark.thorough
def test_the_scheduler_may_be_a_job(box, start):
    _, client = start(n_workers=1, scheduler_queue="normal")
    assert client.run_on_scheduler(os.getenv, box.target.variable) == box.scheduler()
    assert not box.processes("daskstack.node")[0].environ().get("DASKSTACK_LABELS")
    box.destroy()
    assert box.leftovers() == []


@pytest.mark.thorough
@on("slurm")
def test_another_login_node_can_attach_update_and_destroy(box):
    box.up(n_workers=1)
    client = f"daskstack.Cluster.from_name({box.name!r}).get_client()"
    script = f"import daskstack; print({client}.nthreads())"
    assert "tls://" in elsewhere(box, sys.executable, "-c", script).stdout
    scheduler = box.scheduler()
    elsewhere(box, "daskstack", "up", box.name, "-c", "n_workers=2")
    assert (box.scheduler(), len(box.ids("worker"))) == (scheduler, 2)
    box.target.signal(scheduler, signal.SIGSTOP)
    elsewhere(box, "daskstack", "destroy", box.name, "--yes")
    assert until(lambda: not box.leftovers(), timeout=10)  # Each says that it is gone as it goes.


@pytest.mark.thorough
@on("slurm")
def test_a_worker_that_cannot_reach_the_scheduler_says_where_both_are(box, start):
    cluster, _ = start(n_workers=0, connect_timeout="8s")
    box.up(job_script_prologue=["export PYTHONPATH=$PWD/cut"])
    (box.folder / "cut").mkdir()
    (box.folder / "cut/sitecustomize.py").write_text(
        "import socket\ndef fail(*_): raise TimeoutError\nsocket.create_connection = fail"
    )
    cluster.scale(1)
    (said,) = until(lambda: box.events("unreachable"))
    assert f"at 127.0.0.1: Cannot reach the scheduler at {cluster.scheduler_address[6:]}" in said
    assert "interfaces are lo (127.0.0.1)" in said


@on("slurm", also=["pbs", "lsf"])
@pytest.mark.thorough
def test_failure_three_generations_work_under_a_short_walltime(box, start):
    _, client = start(n_workers=[1, 2], walltime="1m")
    futures, expected = load(client)
    seen, sums = set(), []
    while len(seen) < 3 or len(box.events("drain")) < 3:
        sums.append(client.submit(lambda parts: sum(map(len, parts)), futures, pure=False))
        wait(sums[-1], timeout=120)
        seen |= box.ids("worker")
        time.sleep(1)  # Work comes at a pace; nothing waits on this.
    assert set(client.gather(sums)) == {20 * 100_000}
    assert client.gather(futures) == expected
    assert set(box.events("drain")) == {"leaving: it is near its walltime"}
    assert box.events("machine-lost") == box.events("data-lost") == box.target.overran(box) == []


@on("slurm")
def test_failure_a_yaml_file_picks_the_network_and_suits_the_site(box, docker_target):
    name = f"ib{secrets.token_hex(3)}"
    docker("network", "create", "--internal", "-o", f"com.docker.network.bridge.name={name}", name)
    try:
        address = docker("network", "inspect", "-f", "{{(index .IPAM.Config 0).Gateway}}", name)
        file = box.folder / "site.yaml"
        file.write_text(
            f"target: slurm\nqueue: nomem\ninterface: {name}\nworker_memory: 1GB\nn_workers: 1\n"
        )
        assert "Memory required" in box.run("up", box.name, "-f", file, status=2).stderr
        file.write_text(
            file.read_text() + "job_directives_skip: [--mem]\njob_extra_directives: [-N 1]\n"
        )
        with Cluster(box.name, file=file) as cluster:
            (worker,) = cluster.get_client().scheduler_info()["workers"].values()
            assert cluster.scheduler_address.startswith(f"tls://{address}:")
            assert (worker["host"], worker["memory_limit"]) == (address, 10**9)
    finally:
        docker("network", "rm", name)


@on("lsf", also=["slurm", "pbs"])
@pytest.mark.thorough
def test_failure_a_sweep_survives_killed_workers_and_each_has_a_cause(box, start):
    _, client = start(local_directory="$LSF_TMPDIR")
    results = client.map(lambda number: time.sleep(0.001) or number * number, range(10_000))
    until(lambda: sum(future.done() for future in results) > 500)
    variable = box.target.variable
    pid, job = min(client.run(lambda: (os.getpid(), os.environ[variable])).values())
    os.kill(pid, signal.SIGKILL)
    box.target.signal((box.ids("worker") - {job}).pop(), signal.SIGKILL)
    assert not all(future.done() for future in results)
    assert sum(client.gather(results)) == sum(number * number for number in range(10_000))
    assert box.events("restart") == ["worker restarted: signal SIGKILL"]
    assert box.events("machine-lost") == ["lost: signal SIGKILL"]
    assert "$LSF_TMPDIR cannot be used" in box.events("scratch-warning")[0]


@on("slurm")
@pytest.mark.thorough
def test_a_job_that_slurm_kills_while_it_drains_is_reported_with_its_data(box, start):
    box.environment["SQUEUE_PARTITION"] = "closed"  # This must hide no job from us.
    _, client = start(n_workers=1)
    del box.environment["SQUEUE_PARTITION"]
    held, (job,) = client.scatter(["red", "green", "blue"]), box.ids("worker")
    box.target.run(box, "scontrol", "update", "PartitionName=normal", "State=DOWN")
    try:
        box.target.run(box, "scancel", job)
        assert f"{len(held)} scattered are lost" in until(lambda: box.events("data-lost"))[0]
        assert f"JOB {job} ON" in until(lambda: box.events("machine-lost"))[0]
        box.destroy(SQUEUE_PARTITION="closed")
        assert box.leftovers() == []
    finally:
        box.target.run(box, "scontrol", "update", "PartitionName=normal", "State=UP")


@pytest.mark.thorough
@on("pbs")
def test_the_queue_is_polled_once_for_all_jobs(box, monkeypatch):
    box.up(n_workers=0, queue="closed")
    box.run("scale", box.name, 20)
    until(lambda: len(box.target.jobs(box)) == 20)
    backend, identity = (stack := state.require(box.name)).backend, stack.identity
    box.kill_keeper()
    (calls := box.folder / "queue/calls").write_text("")
    monkeypatch.setattr(jobs, "time", SimpleNamespace(time=time.time().__float__))
    assert {len(backend.machines(identity)) for _ in range(50)} == {21}
    assert calls.read_text().split() == ["qselect", "qstat"]


@on("pbs", also=["slurm", "lsf"])
def test_a_strict_site_with_a_launcher_fixed_ports_and_short_names(box, start):
    port = free_endpoint().port
    box.environment |= {"TOKEN": "hunter2", "DASK_TEMPORARY_DIRECTORY": str(box.temp / "big")}
    strict = {"scheduler_port": port, "worker_ports": "32100:32150", "short_job_names": True}
    cluster, client = start(n_workers=1, job_launcher="env LAUNCHED=yes", **strict)
    (worker,) = client.scheduler_info()["workers"].values()
    assert cluster.scheduler_address.endswith(f":{port}")
    for address in (worker["nanny"], *client.nthreads()):
        assert 32100 <= int(address.rpartition(":")[2]) <= 32150
    assert worker["local_directory"].startswith(str(box.temp / "big"))
    assert client.gather(client.map(os.getenv, ["LAUNCHED", "TOKEN"])) == ["yes", "hunter2"]
    (job,) = box.ids("worker")
    assert len(dict(box.target.jobs(box))[job]) == 15
    assert not [path for path in box.folder.glob("queue/*") if "hunter2" in path.read_text()]
    box.destroy()
    assert (box.leftovers(), job in dict(box.target.jobs(box))) == ([], False)


@pytest.mark.thorough
@on("slurm")
def test_a_worker_leaves_before_the_limit_that_its_job_really_has(box, start):
    _, client = start(n_workers=1, job_extra_directives=["--time=1"])
    held, first = client.scatter("kept"), box.ids("worker")
    until(lambda: not first & {machine["id"] for machine in box.status()["machines"]})
    assert (client.gather(held), box.events("drain")[0]) == (
        "kept",
        "leaving: it is near its walltime",
    )
    assert box.events("machine-lost") == []
