"""A real Slurm, and stand-ins for PBS and LSF, as targets of the contract suite."""

import atexit
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.harness import BIN, ROOT
from tests.harness.targets import Local
from tests.simulation import queue


class Batch(Local):
    variable: str  # Holds a job's id inside it.

    def settings(self):
        return {"target": self.name, "interface": "lo"}

    def doomed_change(self):
        return {"job_script_prologue": "exit 7"}

    def signal(self, machine, number):
        """The scheduler's id is a pid, and a worker's that of the job that holds its process."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                environment = process.environ()
                ours = (
                    environment.get("TEST_BOX") == self.box.name
                    and environment.get(self.variable) == machine
                )
                if (
                    ours
                    and "daskstack.node" in process.cmdline()
                    and process.parent().name() == "bash"
                ):
                    return os.killpg(process.pid, number)
        if machine in (str(process.pid) for process in self.box.processes("daskstack.node")):
            super().signal(machine, number)

    def running(self, box):
        return super().running(box) + [
            f"job {id}" for id, name in self.jobs(box) if box.name in name
        ]

    def remove_all(self, box):
        super().remove_all(box)
        for id, _ in self.jobs(box):
            self.run(box, self.cancel, id)

    def run(self, box, *command, stdin=None):
        return subprocess.run(
            command, input=stdin, env=box.environment, capture_output=True, text=True
        ).stdout


class Slurm(Batch):
    name, variable, cancel = "slurm", "SLURM_JOB_ID", "scancel"
    config = None

    def is_installed(self):
        return shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")

    def open(self, box):
        self.box = box
        if not self.config:  # Never the machine's own Slurm, if it has one.
            command = [ROOT / "scripts/with-slurm", "sh", "-c", "echo $SLURM_CONF; cat"]
            environment = {"PATH": os.environ["PATH"]}
            private = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            atexit.register(private.communicate)
            self.config = private.stdout.readline().strip()
            assert self.config
        return {"SLURM_CONF": self.config}

    def jobs(self, box):
        return [row.split() for row in self.run(box, "squeue", "-h", "-o", "%i %j").splitlines()]

    def submit_unrelated(self, box):
        return self.run(box, "sbatch", "--parsable", "-p", "closed", "--wrap", "true").strip()

    def overran(self, box):
        return self._ended(box, "TIMEOUT")

    def killed(self, box):
        return self._ended(box, "CANCELLED")

    def _ended(self, box, state):
        names = self.run(box, "squeue", "-h", "-t", state, "-o", "%j").split()
        return [name for name in names if box.name in name]

    def go_down(self, box):
        """Other tests share the server, so only this box's commands lose it."""
        (broken := box.folder / "broken").mkdir()
        complaint = "error: Unable to contact slurm controller"
        for name in ("scontrol", "squeue", "scancel"):
            (broken / name).write_text(f"#!/bin/sh\necho '{complaint}' >&2; exit 1\n")
            (broken / name).chmod(0o755)
        return {"PATH": f"{broken}:{box.environment['PATH']}"}


class StandIn(Batch):
    def __init__(self, name, variable, cancel, submit):
        self.name, self.variable, self.cancel, self.submit = name, variable, cancel, submit

    def open(self, box):
        self.box, self.folder = box, box.folder / "queue"
        self.folder.mkdir()
        for name in queue.COMMANDS[self.name]:
            command = shlex.join([sys.executable, "-IS", queue.__file__, str(self.folder), name])
            (self.folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.folder / name).chmod(0o755)
        return {"PATH": os.pathsep.join([str(BIN), str(self.folder), os.environ["PATH"]])}

    def jobs(self, box):
        found = []
        for path in (box.folder / "queue").glob("*.json"):
            with suppress(FileNotFoundError, ValueError):
                found.append((path.stem, json.loads(path.read_text())["name"]))
        return found

    def submit_unrelated(self, box):
        before = self.jobs(box)
        self.run(box, *shlex.split(self.submit), "-q", "closed", "-o", "/dev/null", stdin="true")
        ((id, _),) = set(self.jobs(box)) - set(before)
        return id

    def overran(self, box):
        return list((box.folder / "queue").glob("*.overran"))

    def killed(self, box):
        return list((box.folder / "queue").glob("*.killed"))

    def go_down(self, box):
        (box.folder / "queue/down").touch()
        return {}


BATCH = (
    Slurm(),
    StandIn("pbs", "PBS_JOBID", "qdel", "qsub -N other -l walltime=01:00:00"),
    StandIn("lsf", "LSB_JOBID", "bkill", "bsub -J other -W 01:00"),
)
