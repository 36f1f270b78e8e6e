"""The same promises on either cloud."""

import json
import os
import signal
from unittest import mock

import pytest

from daskstack import Cluster
from daskstack.engine import state
from daskstack.model import targets
from daskstack.model.cluster import Place
from daskstack.model.machines import Group
from daskstack.operations import account_stacks
from daskstack.settings import schema
from daskstack.targets.common.protocol import backend_for
from tests.conftest import enter
from tests.harness import until

GPU = {"aws": "g6.xlarge", "gcp": "g2-standard-4"}
ARM = {"aws": "m7g.xlarge", "gcp": "t2a-standard-4"}
OTHER_REGION = {"aws": "eu-west-1", "gcp": "europe-west4"}


def refusal(box, status=2, **settings):
    said = box.up(**settings, status=status).stderr
    assert box.leftovers() == []
    assert json.loads(box.run("ls", "--json").stdout) == []
    return said.partition("error:")[2]


@pytest.mark.thorough
def test_what_cannot_work_is_refused_before_anything_is_created(box, cloud):
    name = cloud.name
    assert "Check the spelling" in refusal(box, worker_vm_types="nope.large")
    assert "but the machines are arm64" in refusal(box, worker_vm_types=ARM[name])
    assert "one architecture" in refusal(box, worker_vm_types=[GPU[name], ARM[name]])
    assert "Leave worker_gpu out" in refusal(box, worker_vm_types=GPU[name], worker_gpu=2)
    cloud.faults.add("zero quota")
    said = refusal(box, worker_vm_types=GPU[name])
    assert {"aws": "L-DB2E81BA", "gcp": "NVIDIA_L4_GPUS"}[name] in said
    assert "is 0" in said

    asked = box.run("up", box.name, *box.flags(), status=2).stderr
    assert "a scheduler and 2 workers" in asked
    assert "36 machine-hours until the deadline" in asked
    assert "at most 1,559 machine-hours. It costs $0." in asked
    assert "without traffic. There is no terminal" in asked


@pytest.mark.thorough
def test_a_gpu_cluster_that_is_half_dead_is_emptied_by_plain_pulumi(box, cloud, monkeypatch):
    box.use_plain_pulumi(worker_vm_types=GPU[cloud.name], spot_policy="spot", tags='{"team": "ml"}')
    box.pulumi("up", "--yes", "--skip-preview")
    enter(box, monkeypatch)
    with Cluster.from_name(box.name) as cluster:
        task = cluster.get_client().submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources={"GPU": 1})
        assert task.result(timeout=120) == "GPU-0"
    assert cloud.unlabelled("team", "ml") == []
    scheduler, worker = box.scheduler(), box.ids("worker").pop()
    ran = [argv[0] for argv in cloud.machines[worker].history]
    assert "mkfs.ext4" in ran or cloud.name == "gcp"
    cloud.faults.add("cloud unreachable")  # So that no node helps.
    box.target.signal(scheduler, signal.SIGKILL)
    box.target.delete(worker)
    box.pulumi("destroy", "--yes", "--skip-preview")
    assert box.leftovers() == []


@pytest.mark.thorough
def test_no_worker_outlives_a_scheduler_that_was_deleted_by_hand(box):
    box.up(n_workers=1)
    box.target.delete(box.scheduler())
    until(lambda: not box.running())
    plain = box.run("pulumi", box.name, "--", "up", "--yes", "--skip-preview", status=None)
    assert "has ended" in plain.stdout
    assert not box.running()


@pytest.mark.thorough
def test_a_new_address_is_noticed_and_changes_only_the_firewall(box, cloud, tmp_path):
    box.up(n_workers=1, connect_timeout="5s")
    before = box.status()["machines"]
    cloud.user_address = "198.51.100.9"
    cloud.publish_newer_machine_images()
    for command in ("doctor", "env"):
        said = box.run(command, box.name, status=1).stderr
        assert "Your address is 198.51.100.9, and the scheduler admits only 203.0.113.7/32" in said
    steps = json.loads(box.run("preview", box.name, "--json").stdout)["resources"]
    firewall = {"aws": "security group (scheduler)", "gcp": "firewall (clients)"}[cloud.name]
    assert {s["type"] for s in steps if s["action"] != "same"} == {"survey", firewall}
    box.run("up", box.name, cwd=tmp_path)
    assert box.status()["machines"] == before

    moved = box.up(region=OTHER_REGION[cloud.name], status=2).stderr
    assert f"region cannot change from {cloud.region}" in moved
    box.run("pulumi", box.name, "--", "config", "set", "region", OTHER_REGION[cloud.name])
    plain = box.run("pulumi", box.name, "--", "up", "--yes", "--skip-preview", status=None)
    assert "region cannot change" in plain.stdout
    assert box.status()["machines"] == before


@pytest.mark.thorough
def test_no_capacity_fails_in_time_with_the_type_and_zone(box, cloud):
    cloud.faults.add("no capacity")
    said = refusal(box, status=1, n_workers=1, worker_vm_types=GPU[cloud.name], start_timeout="75s")
    assert "after 1m15s (start_timeout)" in said
    assert GPU[cloud.name] in said
    assert cloud.region in said


@pytest.mark.thorough
def test_a_shortage_is_waited_out_with_the_logs_unreadable(box, cloud):
    cloud.faults.add("no capacity")
    cloud.denied = ["logs:GetLogEvents", "logging.logEntries.list"]
    up = box.start_up(n_workers=1, connect_timeout="2s")
    assert any("1 wait in the queue" in line for line in up.stderr)
    cloud.faults.clear()
    assert up.wait() == 0, up.stderr.read()
    cloud.denied = []
    assert box.events("machine-lost") == []

    # With no login, only the scheduler can still end the machines.
    cloud.faults.add("credentials expired")
    said = box.destroy(status=3).stderr
    assert "and try again" in said
    assert "was told to end its machines" in said
    until(lambda: not box.running())
    cloud.faults.clear()
    box.destroy()
    assert box.leftovers() == []


@pytest.mark.thorough
def test_a_refused_pull_fails_with_the_boot_log(box, cloud):
    cloud.faults |= {"pull refused", "logs dropped"}  # On GCP, the console has to serve instead.
    said = refusal(box, status=1, n_workers=0, start_timeout="20s")
    assert "pull access denied" in said
    assert "boot: pulling" in next(box.home.glob("failed/*/scheduler.log")).read_text()


@pytest.mark.thorough
def test_throttling_and_slow_permissions_are_ridden_out(box, cloud):
    cloud.faults |= {"throttling", "slow permissions", "lag"}
    box.up(n_workers=1)
    cloud.faults.clear()
    box.destroy()
    assert box.leftovers() == []


@pytest.mark.thorough
def test_destroy_uses_todays_credentials_and_refuses_anothers(box, cloud):
    box.up(n_workers=0)
    stored = json.dumps(state.require(box.name).deployment)
    assert "never-in-the-state" not in stored
    assert (
        "and try again"
        in box.run("status", box.name, status=1, **cloud.credentials("EXPIRED")).stderr
    )
    stranger = cloud.credentials("ANOTHER")
    plain = box.run("pulumi", box.name, "--", "destroy", "--yes", "-f", status=None, **stranger)
    assert plain.returncode
    assert box.status()["state"] == "running"
    # AWS names the other account. Google only refuses, which is taken for being locked out.
    refusal = box.destroy(status=1 if cloud.name == "aws" else 3, **stranger).stderr
    assert ("belongs to" if cloud.name == "aws" else "was told to end its machines") in refusal
    assert box.leftovers()
    box.destroy(**cloud.credentials("RENEWED"))
    assert box.leftovers() == []


@pytest.mark.thorough
def test_a_strangers_firewall_is_named_and_left_alone(box, cloud):
    box.up(n_workers=1)
    remove = cloud.add_strangers_firewall(box.scheduler(), "strangers")
    assert "strangers" in box.destroy(status=3).stderr
    assert not box.running()
    remove()
    box.destroy()
    assert box.leftovers() == []


@pytest.mark.thorough
def test_a_private_cluster_in_the_users_network_leaves_that_alone(box, cloud):
    theirs = cloud.create_users_network()
    box.baseline = cloud.inventory()
    box.up(n_workers=1, private="yes", **theirs)
    assert [machine.public_address for machine in cloud.machines.values()] == [None, None]
    scheduler = cloud.machines[box.scheduler()]
    assert cloud.admits("172.30.0.9", scheduler, 8786)
    assert not cloud.admits(cloud.user_address, scheduler, 8786)
    box.destroy()
    assert cloud.inventory() == box.baseline


@pytest.mark.thorough
def test_a_machine_that_is_shut_down_drains_first(box, cloud, start):
    _, client = start(n_workers=2)
    held = client.scatter([os.urandom(1000) for _ in range(4)])
    leaving = box.ids("worker").pop()
    cloud.machines[leaving].shut_down()
    until(lambda: leaving not in cloud.machines)
    assert box.events("drain") == ["leaving: its host is shutting down"]
    assert list(map(len, client.gather(held))) == [1000] * 4


@pytest.mark.thorough
def test_the_registry_is_a_stack_of_its_own(box, cloud):
    region = OTHER_REGION[cloud.name]
    flags = box.flags(region=region, image="", base_image=cloud.registry.base, requirements="cpu")
    image = box.run("image", "build", *flags, DOCKER_HOST="unix:///no/docker").stdout.strip()
    assert region in image
    assert "@sha256:" in image
    (row,) = json.loads(box.run("ls", "--json").stdout)
    assert (row["target"], row["state"]) == (cloud.name, "registry")
    assert "holds the registry" in box.run("up", row["name"], status=2).stderr
    assert box.run("image", "build", *flags).stdout.strip() == image
    ages = {"trial": (29, 31), "long-1": (31, 3660), "keep-1": (3660, None)}
    for tag, (kept, gone) in ages.items():
        assert not cloud.expires(region, tag, kept)
        assert not gone or cloud.expires(region, tag, gone)
    box.run("destroy", row["name"], "--yes")
    assert box.leftovers() == []


@pytest.mark.thorough
def test_a_registry_is_not_destroyed_under_a_running_cluster(box, cloud):
    cloud.boots = False
    with mock.patch.dict(os.environ, box.environment, clear=True):
        account_stacks.create_registry(Place(cloud.name, region := OTHER_REGION[cloud.name]), {})
    (row,) = json.loads(box.run("ls", "--json").stdout)
    up = box.start_up(n_workers=0, region=region)
    until(lambda: cloud.machines)
    assert box.name in box.run("destroy", row["name"], "--yes", status=2).stderr
    plain = box.run("pulumi", row["name"], "--", "destroy", "-yf", status=None)
    assert plain.returncode and box.name in plain.stdout
    up.terminate()
    up.communicate()
    box.run("destroy", row["name"], "--yes")
    assert box.leftovers() == []


@pytest.mark.thorough
def test_the_schedulers_calls_grow_only_with_pages(box, cloud, monkeypatch):
    cloud.boots, cloud.page_size = False, 50
    box.use_plain_pulumi(n_workers="2", max_workers="100")
    box.pulumi("up", "--yes", "--skip-preview")
    enter(box, monkeypatch)
    identity = state.require(box.name).identity
    target = targets.get(cloud.name)
    pool = target.load(target.pool)(identity, Group())
    if cloud.name == "gcp":  # This is no instance, so it has the user's credentials.
        pool.api = backend_for(identity.place).api
    else:
        anything = {"Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        monkeypatch.setattr(cloud, "deployer_policy", json.dumps(anything))

    def calls_in_a_round(size):
        pool.listing()
        pool.resize(size, [])
        until(lambda: len(pool.listing().machines) == size)
        before = len(cloud.calls)
        pool.listing()
        pool.resize(size, [])
        return len(cloud.calls) - before

    few = calls_in_a_round(2)
    assert (calls_in_a_round(40), calls_in_a_round(70)) == (few, few + 1)
    cloud.violations.clear()  # The deployer's policy is not meant for the scheduler's calls.


def test_sweep_reports_what_dask_cloudprovider_left_and_keeps_it(box, cloud):
    left = cloud.add_cloudprovider_instance()
    sweep = ["sweep", "-c", f"target={cloud.name}"]
    rows = json.loads(box.run(*sweep, "--json", "--delete", "--yes").stdout)
    (row,) = (row for row in rows if row["name"] == "dask-cloudprovider")
    assert row["resources"] == [{"kind": "instance", "id": left}]
    assert f"{left} (delete it yourself)" in box.run(*sweep).stdout


def test_a_check_that_the_user_may_not_make_warns(box, cloud, capsys):
    cloud.denied = ["servicequotas:*", "compute.regions.get"]
    checked = schema.validate({"target": cloud.name})
    assert backend_for(checked.place).preflight(checked, None, None).checks
    assert "warning: Quota was not checked" in capsys.readouterr().err
