"""The Dask nannies that one worker machine runs."""

import os
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny
from distributed.system import MEMORY_LIMIT

from daskstack.client.route import Route
from daskstack.dask_hooks import internals
from daskstack.model import targets
from daskstack.model.cluster import Policy
from daskstack.model.codec import dumps
from daskstack.model.machines import NodeConfig
from daskstack.node.usercode import commands
from daskstack.node.usercode.modules import GRANTS_VARIABLE
from daskstack.node.usercode.worker import WORKPLACE_VARIABLE, NodeWorker


def create(config: NodeConfig, host: str, generation: int, devices: list[str]) -> list[Nanny]:
    """A later generation replaces the one before, so its workers need other names."""
    sizing = config.sizing or config.template.sizing
    stem = f"{config.machine}.{generation}" if generation else config.machine
    os.environ[WORKPLACE_VARIABLE] = dumps([commands.label_prefix(config), config.disk])
    os.environ[internals.MACHINE_VARIABLE] = f"{config.machine}:{sizing.processes}"
    if targets.get(config.identity.target).grants_buckets:
        os.environ[GRANTS_VARIABLE] = "1"
    cpu = sizing.cpu or int(CPU_COUNT * sizing.share)
    options: dict[str, Any] = {
        "host": host,
        "nthreads": sizing.threads or (1 if sizing.gpus else max(1, cpu // sizing.processes)),
        "memory_limit": memory_limit(config, config.policy),
        "security": internals.security(config.template.keys),
        "worker_class": NodeWorker,
        "dashboard": False,
        "dashboard_address": f"{host}:0",
    }
    if ports := config.template.hardware.get("worker_ports"):
        options["port"] = options["worker_port"] = "{}:{}".format(*ports)
    address = Route(config.scheduler, config.template.keys).address
    names = [f"{stem}-{index}" for index in range(sizing.processes)]
    if not sizing.gpus:
        own = sizing.resources or None  # With None, Dask's config may give some.
        return [Nanny(address, name=name, resources=own, **options) for name in names]

    resources = {"GPU": 1} | sizing.resources
    if find_spec("dask_cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        from dask_cuda import CUDAWorker

        listed = ",".join(f"{name}={amount}" for name, amount in resources.items())
        for key in ("preload", "preload-argv"):  # It passes its own, so Dask would skip these.
            options[key.replace("-", "_")] = dask.config.get(f"distributed.worker.{key}")
        options |= {k.replace("-", "_"): v for k, v in dask.config.get("dask-cuda", {}).items()}
        return list(CUDAWorker(address, name=stem, resources=listed, **options).nannies)
    return [
        Nanny(address, name=name, resources=resources, env={"CUDA_VISIBLE_DEVICES": gpu}, **options)
        for name, gpu in zip(names, devices, strict=True)
    ]


def has_a_share(config: NodeConfig) -> bool:
    sizing = config.sizing or config.template.sizing
    return sizing.share < 1 and not sizing.memory


def memory_limit(config: NodeConfig, policy: Policy, machines: int = 0) -> int:
    """Return the bytes that each of a machine's workers may use."""
    sizing = config.sizing or config.template.sizing
    share = sizing.share
    if has_a_share(config):  # A range counts up to the host's CPUs, until it passes them.
        pools = policy.by_pool.values()
        expected = sum(max(pool.minimum, min(pool.maximum, CPU_COUNT)) for pool in pools)
        share = min(share, 1 / max(expected, machines, 1))
    # A cgroup rounds its limit down to whole pages, and Dask would warn of the difference.
    memory = sizing.memory or int(MEMORY_LIMIT * share)
    return (MEMORY_LIMIT if 0 < memory - MEMORY_LIMIT < 2**16 else memory) // sizing.processes
