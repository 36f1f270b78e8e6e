"""What users of Dask's own clusters expect."""

import asyncio
import re
import sys
import traceback

import pytest
import requests
from dask.utils import parse_bytes

from daskstack import Cluster, ConfigError
from daskstack.engine import state
from daskstack.operations.lifecycle import connection
from tests.conftest import on
from tests.harness import until

OPEN_THE_DASHBOARD = """
import requests
from distributed import Client
link = Client().dashboard_link
print(link, requests.get(link).status_code)
"""


def test_an_asynchronous_cluster(box):
    async def use():
        settings = box.target.settings() | {"n_workers": 0}
        async with Cluster(box.name, asynchronous=True, **settings) as cluster:
            await cluster.scale(1)
            await cluster.wait_for_workers(1)
            assert "scheduler" in await cluster.get_logs()
            client = await cluster.get_client()
            return await client.submit(abs, -7)

    assert asyncio.run(use()) == 7
    assert box.leftovers() == []


@pytest.mark.thorough
def test_scaling_by_size_and_every_link_and_figure(box, start):
    cluster, client = start(n_workers=1, worker_threads=2, max_workers=4)
    (memory,) = (worker["memory_limit"] for worker in client.scheduler_info()["workers"].values())

    def policy():
        return connection.ask(state.require_with_keys(box.name)).policy.by_pool["default"]

    cluster.scale(cores=3)
    until(lambda: list(cluster.workers.values()) == ["running"] * 2)
    cluster.scale(memory=f"{memory}B")
    assert policy().maximum == 1
    cluster.adapt(minimum_cores=1, maximum_cores=7, interval="2s", wait_count=5)
    asked = policy()
    assert (asked.minimum, asked.maximum, asked.adapt_interval, asked.adapt_wait_count) == (
        1,
        3,
        2,
        5,
    )
    assert cluster.adapt(minimum_jobs=1, maximum_jobs=2, target_duration="5m") == (1, 2)
    assert (policy().maximum, policy().adapt_slack) == (2, 300)
    with pytest.raises(ConfigError, match="interval='soon'"):
        cluster.adapt(interval="soon")

    links = re.findall(r'href="([^"]+)"', client._repr_html_() + cluster._repr_html_())
    assert len(links) >= 4
    assert {requests.get(link, timeout=60).status_code for link in set(links)} == {200}

    held = client.scatter([1, 2, 3])
    status = box.status()
    assert status["tasks"]["memory"] == len(held)
    assert 0 < status["memory"]["used"] < status["memory"]["limit"]
    assert "Tasks: 3 memory" in box.run("status", box.name).stdout

    opened = box.run("run", box.name, "--", sys.executable, "-c", OPEN_THE_DASHBOARD)
    link, answer = opened.stdout.split()
    assert answer == "200"
    assert f"Dashboard: {link}\n" in opened.stderr
    assert "No Dask client" not in opened.stderr
    assert "No Dask client connected" in box.run("run", box.name, "--", "true").stderr


@on("docker")
@pytest.mark.thorough
def test_a_traceback_shows_the_source_of_libraries(start):
    _, client = start(n_workers=1)
    with pytest.raises(ValueError) as raised:
        client.submit(parse_bytes, "7 parsecs").result()
    last = traceback.extract_tb(raised.tb)[-1]
    assert (last.filename, last.line[:16]) == ("dask/utils.py", "raise ValueError")


@on("aws")
@pytest.mark.thorough
def test_a_denied_bucket_names_the_settings_that_grant_one(start):
    def read():
        raise PermissionError("An error occurred (AccessDenied) when calling the GetObject")

    _, client = start(n_workers=1)
    with pytest.raises(PermissionError, match="read_buckets and write_buckets"):
        client.submit(read).result()
