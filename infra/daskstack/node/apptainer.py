"""Starts a node inside its Apptainer image, and waits outside it."""

import os
import signal
import subprocess
from pathlib import Path

from daskstack.errors import DaskStackError
from daskstack.model import labels
from daskstack.model.codec import dumps
from daskstack.model.machines import NodeConfig
from daskstack.node import scratch
from daskstack.system import leases

INSIDE_VARIABLE = "DASKSTACK_IN_APPTAINER"

# These would bring the host's packages into the image.
_HOSTS_OWN = ("PYTHONPATH", "PYTHONHOME", "CONDA_", "VIRTUAL_ENV", labels.LEADER_VARIABLE)


def command(config: NodeConfig) -> list[str]:
    shared = {Path.cwd(), Path(config.identity.folder), *scratch.places(config)} - {Path("/")}
    options = ["--no-privs", "--no-eval", *(["--nv"] if config.template.sizing.gpus else [])]
    for path in sorted(str(folder).replace('"', '""') for folder in shared):
        options += ["--mount", f'type=bind,"src={path}","dst={path}"']  # It is read as CSV.
    return ["apptainer", "exec", *options, str(config.sif), "python3", "-P", "-m", "daskstack.node"]


def run(config: NodeConfig) -> int:
    """Returns the node's exit status. We stay, since Apptainer's own process drops our labels."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_HOSTS_OWN)}
    environment |= {INSIDE_VARIABLE: "1", "PYTHONNOUSERSITE": "1"}
    try:
        node = subprocess.Popen(command(config), env=environment, stdin=subprocess.PIPE)
    except FileNotFoundError:
        raise DaskStackError(
            f"{config.machine} has no apptainer on PATH. Load its module in job_script_prologue."
        ) from None
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, lambda received, _: node.send_signal(received))
    node.communicate(dumps(config).encode())
    # The image is unmounted as the node exits, which may be before its watchdog is done.
    scratch.remove(config)
    if config.template.role == "scheduler":
        leases.release(config.lease)
    return node.returncode if node.returncode >= 0 else 128 - node.returncode
