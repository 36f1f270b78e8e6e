"""The clouds' rules that need no cloud."""

import io
import re
from types import SimpleNamespace

import pytest
import requests
from google.auth.credentials import AnonymousCredentials

from daskstack import ConfigError, DaskStackError
from daskstack.model import labels
from daskstack.model.cluster import Identity
from daskstack.settings import schema
from daskstack.targets.aws.ec2.pool import _NO_CAPACITY
from daskstack.targets.common.cloud import ingress
from daskstack.targets.common.cloud.quota import Ledger, Quota
from daskstack.targets.gcp import families, names
from daskstack.targets.gcp.api import Api
from daskstack.targets.gcp.machine_types import _read
from daskstack.targets.gcp.prices import _part_in, _parts
from daskstack.targets.gcp.resources.cluster import _every_minute_after
from tests.clouds import mutants


def test_quota_counts_what_is_in_use_and_the_scheduler(capsys):
    ledger = Ledger({"cpus": Quota("CPUs", 32, 20, "ask")}, {"cpus": 2}, {"default": [{"cpus": 4}]})
    assert ledger.check({"default": (2, 2)}) == ["quota leaves room for 2 workers"]
    ledger.check({"default": (0, 3)})
    assert "n_workers goes to 3" in capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"CPUs is 32, with 20 in use.*To raise it: ask"):
        ledger.check({"default": (3, 3)})


def test_pools_share_the_quota(capsys):
    pools = {"default": [{"cpus": 4}], "big": [{"cpus": 16}]}
    ledger = Ledger({"cpus": Quota("CPUs", 34, 0, "ask")}, {"cpus": 2}, pools)
    assert ledger.check({"default": (4, 4), "big": (0, 1)})[1].endswith("1 workers in pool big")
    assert capsys.readouterr().err == ""
    ledger.check({"default": (0, 5), "big": (0, 1)})
    assert "room for 0 workers in pool big" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="room for 0 workers in pool big, too few"):
        ledger.check({"default": (5, 5), "big": (0, 1)})


def test_each_family_gets_its_disk_and_maintenance_policy():
    assert families.disk_type("n4-standard-4") == "hyperdisk-balanced"
    assert families.disk_type("g2-standard-4") == "pd-balanced"
    assert families.maintenance("e2-standard-4", 0, False) == "MIGRATE"
    assert families.maintenance("n1-standard-8", 1, False) == "TERMINATE"
    assert families.maintenance("g2-standard-4", 0, False) == "TERMINATE"
    with pytest.raises(ConfigError, match="a2-highgpu-1g"):
        families.require_attachable("n1-standard-8", families.gpu_type("a100"), 1)
    with pytest.raises(ConfigError, match="n4-standard-4 needs hyperdisk"):
        families.require_alike(["n2-standard-4", "n4-standard-4"], 0, False)


def test_derived_names_are_legal_and_stay_unique():
    given = {"0" * 16: "load_test", "1" * 16: "Load.Test", "2" * 16: "9" * 63}
    clusters = [Identity(id, name, "gcp", "", "Jane.Doe", 0) for id, name in given.items()]
    derived = {labels.cloud_name(cluster) for cluster in clusters}
    assert len(derived) == 3
    assert all(re.fullmatch(r"[a-z][a-z0-9-]{0,51}", name) for name in derived)
    marks = [value for cluster in clusters for value in names.labels_of(cluster).values()]
    assert all(re.fullmatch(r"[a-z0-9_-]{0,63}", value) for value in marks)


def test_the_default_type_has_the_gpus_asked_for():
    assert families.default_worker("", 0) == "e2-standard-4"
    assert families.default_worker("nvidia-l4", 0) == "g2-standard-4"
    assert families.default_worker("nvidia-l4", 2) == families.default_worker("", 2)
    assert families.default_worker("", 3) == "g2-standard-48"
    assert families.default_worker("nvidia-tesla-t4", 2) == "n1-standard-8"


def test_only_googles_registries_are_shown_its_token():
    assert all(map(names.is_googles, ["gcr.io", "eu.gcr.io", "us-central1-docker.pkg.dev"]))
    assert not any(map(names.is_googles, ["notgcr.io", "mypkg.dev", "gcr.io.example"]))


@pytest.mark.parametrize("status", [403, 404])
def test_a_proxys_page_is_not_taken_for_googles_answer(status, monkeypatch):
    page = requests.Response()
    page.status_code, page.raw = status, io.BytesIO(b"<html>Blocked</html>")
    monkeypatch.setattr(requests.Session, "request", lambda *args, **kwargs: page)
    with pytest.raises(DaskStackError, match=str(status)) as caught:
        Api(AnonymousCredentials(), "p", "here").call("GET", "compute:projects/p")
    assert type(caught.value) is DaskStackError  # Not one that a sweep passes over.


def test_every_mutant_still_applies():
    for mutant in mutants.MUTANTS:
        assert mutants.mutated(*mutant.values[2:])


@pytest.mark.parametrize(
    ("message", "is_shortage"),
    [
        ("We currently do not have sufficient g6.xlarge capacity in the Availability Zone", True),
        (
            "The requested reservation does not have sufficient compatible and available capacity",
            True,
        ),
        ("Could not launch Spot Instances. UnfulfillableCapacity", True),
        ("You have requested more vCPU capacity than your current vCPU limit of 8 allows", False),
    ],
)
def test_a_shortage_is_told_from_other_failed_launches(message, is_shortage):
    assert bool(_NO_CAPACITY.search(message)) == is_shortage


def test_each_minute_of_the_hour_gets_a_range_that_starts_below_its_end():
    for minute in range(60):
        first, last = _every_minute_after(60 * minute).split()[0].split("-")
        assert min((minute + 1) % 60, 58) == int(first) < int(last)


def test_local_disks_have_their_familys_size_and_price():
    offer = {"name": "z3-highmem-88-highlssd", "guestCpus": 88, "memoryMb": 1, "zone": "a"}
    assert _read([offer | {"bundledLocalSsds": {"partitionCount": 12}}]).local_disk_gib == 36_000
    sku = {"description": "C4 Instance Local SSD running in Iowa"}
    part = _part_in(sku | {"category": {"usageType": "OnDemand"}})
    assert part == families.local_disk_part("c4-standard-8-lssd") != "local disk"


def test_a_g4s_gpu_has_a_price_and_the_retired_p100_is_not_offered():
    offer = {"name": "g4-standard-48", "guestCpus": 48, "memoryMb": 1, "zone": "a"}
    gpu = {"guestAcceleratorType": "nvidia-rtx-pro-6000", "guestAcceleratorCount": 1}
    sku = {"description": "RTX 6000 96GB running in Iowa", "category": {"usageType": "OnDemand"}}
    assert _parts(_read([offer | {"accelerators": [gpu]}]))[_part_in(sku)] == 1
    with pytest.raises(DaskStackError, match="p100 is not known"):
        families.require_attachable("n1-standard-8", families.gpu_type("p100"), 1)


def test_a_new_address_of_one_user_takes_the_place_of_the_old(monkeypatch, tmp_path):
    monkeypatch.setenv("DASKSTACK_HOME", str(tmp_path))
    spec, before = schema.validate({"target": "aws"}), None
    for host, address in ("at-home", "192.0.2.1"), ("in-a-cafe", "192.0.2.2"):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        monkeypatch.setattr(ingress, "public_address", lambda address=address, **_: address)
        ranges, callers = ingress.choose(spec, [], before)
        before = SimpleNamespace(callers=callers)
    assert ranges == ["192.0.2.2/32"]


@pytest.mark.parametrize(
    ("name", "sku", "gib"),
    [("custom", "Custom", 7), ("n2-custom", "N2 Custom", 4), ("n2d-custom", "N2D AMD Custom", 4)],
)
def test_memory_beyond_a_familys_ratio_has_its_own_price(name, sku, gib):
    vm = _read([{"name": f"{name}-2-20480-ext", "guestCpus": 2, "memoryMb": 20480, "zone": "a"}])
    skus = (f"{sku} {part} running in Iowa" for part in ("Instance Ram", "Extended Instance Ram"))
    parts = (_part_in({"description": x, "category": {"usageType": "OnDemand"}}) for x in skus)
    assert [_parts(vm)[part] for part in parts] == [20 - gib, gib]
