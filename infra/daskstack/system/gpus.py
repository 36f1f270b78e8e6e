"""Finds a machine's GPUs. A machine that lacks them fails; it never falls back to the CPU."""

import os
import shutil
import subprocess

from daskstack.errors import DaskStackError

MOUNTED_DRIVER = "/usr/local/nvidia/bin"  # Where Container-Optimized OS has it.


def visible() -> list[str]:
    """Return the devices, as CUDA_VISIBLE_DEVICES spells them."""
    program = shutil.which("nvidia-smi", path=MOUNTED_DRIVER) or "nvidia-smi"
    command = [program, "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        said = str(getattr(error, "stdout", "") or error).strip()
        raise DaskStackError(
            f"no usable GPU driver (nvidia-smi: {said}). Install one, or remove worker_gpu."
        ) from None
    # Entries may be indices, UUIDs or MIG names, so they stay text.
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", listing.stdout)
    return [device for device in chosen.replace(",", " ").split() if device != "-1"]


def at_least(count: int) -> list[str]:
    if len(devices := visible()) < count:
        raise DaskStackError(
            f"too few GPUs: worker_gpu is {count}, but this machine has {len(devices)} "
            f"({', '.join(devices) or 'none'}). Lower worker_gpu, or use a machine with more."
        )
    return devices
