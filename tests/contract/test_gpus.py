"""GPU handling, with a script standing in for the driver's nvidia-smi. No GPU is involved."""

import os
import signal

import pytest

from daskstack import Cluster, DaskStackError
from daskstack.system import gpus
from tests.harness import until


@pytest.fixture
def driver(tmp_path):
    script = tmp_path / "nvidia-smi"
    script.write_text("#!/bin/sh\necho GPU-aa\necho GPU-bb\n")
    script.chmod(0o755)
    return f"{tmp_path}:{os.environ['PATH']}"


@pytest.mark.thorough
def test_one_stock_worker_for_each_gpu(local_box, driver):
    environ = {"PATH": driver, "CUDA_VISIBLE_DEVICES": "GPU-bb,MIG-GPU-aa/1/0"}
    with Cluster(local_box.name, n_workers=1, worker_gpu=2, environ=environ) as cluster:
        client = cluster.get_client()
        seen = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
        assert sorted(seen.values()) == ["GPU-bb", "MIG-GPU-aa/1/0"]
        assert client.submit(abs, -1, resources={"GPU": 1}).result(timeout=60) == 1


@pytest.mark.thorough
def test_machines_on_one_host_take_different_gpus_and_a_replacement_inherits(local_box, driver):
    def devices():
        return client.run(os.getenv, "CUDA_VISIBLE_DEVICES")

    with Cluster(local_box.name, n_workers=2, worker_gpu=1, environ={"PATH": driver}) as cluster:
        client = cluster.get_client()
        (leaving,) = (address for address, device in devices().items() if device == "GPU-bb")
        client.run(lambda: os.kill(os.getpgrp(), signal.SIGTERM), workers=[leaving])
        until(lambda: len(workers := client.nthreads()) == 2 and leaving not in workers)
        assert sorted(devices().values()) == ["GPU-aa", "GPU-bb"]


# dask-cuda 26.10 always gives Dask a list of preloads, so Dask never reads its config's.
DASK_CUDA = """
from distributed import Nanny

class CUDAWorker:
    def __init__(self, address, resources, preload=(), rmm_pool_size=None, **options):
        env = {"RMM": str(rmm_pool_size)}
        self.nannies = [Nanny(address, preload=[*preload, "json"], env=env, **options)]
"""


@pytest.mark.thorough
def test_dask_cudas_worker_gets_the_preloads_and_its_own_options(local_box, driver, tmp_path):
    (tmp_path / "dask_cuda.py").write_text(DASK_CUDA)
    (tmp_path / "warm.py").write_text("import os; os.environ['WARM'] = 'yes'")
    environ = {"PATH": driver, "PYTHONPATH": str(tmp_path)}
    config = {"distributed.worker.preload": ["warm"], "dask-cuda": {"rmm_pool_size": "2GB"}}
    settings = {"n_workers": 1, "worker_gpu": 1, "environ": environ, "dask_config": config}
    with Cluster(local_box.name, **settings) as cluster:
        seen = cluster.get_client().run(lambda: (os.getenv("WARM"), os.getenv("RMM")))
    assert list(seen.values()) == [("yes", "2GB")]


def test_too_few_gpus_or_no_driver_is_a_named_failure(driver, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", driver)
    assert gpus.at_least(1) == ["GPU-aa", "GPU-bb"]
    with pytest.raises(DaskStackError, match="worker_gpu is 3, but this machine has 2"):
        gpus.at_least(3)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DaskStackError, match="no usable GPU driver"):
        gpus.at_least(1)


def test_a_task_that_needs_a_gpu_grows_its_pool_from_zero_and_lets_it_go(local_box, driver):
    pools = {"gpu": {"n_workers": [0, 1], "worker_gpu": 1}}
    with Cluster(local_box.name, n_workers=1, pools=pools, environ={"PATH": driver}) as cluster:
        task = cluster.get_client().submit(os.getenv, "CUDA_VISIBLE_DEVICES", resources={"GPU": 1})
        assert task.result(timeout=120) == "GPU-aa"
        until(lambda: len(cluster.workers) == 1)
        assert task.result() == "GPU-aa"
