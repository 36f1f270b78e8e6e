"""Converts a section of dask-jobqueue's config."""

import math
import re
from functools import partial

from daskstack.model.events import describe_duration
from daskstack.settings.migration import LateRules, PartlyError, Rules, Section, Theirs
from daskstack.settings.schema import Settings

_RULES: Rules = {
    "cores": "worker_cpu",
    "memory": "worker_memory",
    "processes": "worker_processes",
    "n_workers": "n_workers",
    "queue": "queue",
    "project": "account",
    "account": "account",
    "interface": "interface",
    "scheduler_options.interface": "scheduler_interface",
    "scheduler_options.port": "scheduler_port",
    "local_directory": "local_directory",
    "env_extra": "job_script_prologue",
    "job_script_prologue": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "job_extra_directives": "job_extra_directives",
    "header_skip": "job_directives_skip",
    "job_directives_skip": "job_directives_skip",
}
_ADVICE = {
    "death_timeout": "see start_timeout and silence_timeout",
    "log_directory": "each job has its own log; see `daskstack logs`",
    "worker_command": "nodes run daskstack's own worker",
}
_PORTS = r"--(?:worker|nanny)-port[= ]\s*(\d+)(?::(\d+))?"


def section(target: str) -> Section:
    rules = {**_RULES, "walltime": partial(_walltime, target), "python": _launcher}
    rules |= dict.fromkeys(["extra", "worker_extra_args"], _worker_options)
    late: dict[str, LateRules] = {
        "slurm": {
            "job_cpu": partial(_cpus, "job_cpu"),
            "job_mem": lambda theirs, ours: _replace(ours, "--mem", f"--mem={theirs['job_mem']}"),
        },
        "pbs": {
            "resource_spec": lambda t, ours: _replace(ours, "select=", f"-l {t['resource_spec']}")
        },
        "lsf": {
            "ncpus": partial(_cpus, "ncpus"),
            "mem": lambda t, ours: _replace(
                ours, "-M ", f"-M {math.ceil(float(t['mem']) / 1e6)}MB"
            ),
            "lsf_units": lambda theirs, ours: {},  # Our header needs no guess at the unit.
        },
    }
    return Section(f"jobqueue.{target}", rules, _ADVICE, late[target])


def _cpus(key: str, theirs: Theirs, ours: Settings) -> Settings:
    """Ask for the job's own number of CPUs, and keep `cores` as Dask's threads."""
    threads = int(theirs.get("cores", theirs[key])) // int(ours.get("worker_processes", 1))
    return {"worker_cpu": theirs[key], "worker_threads": str(max(threads, 1))}


def _replace(ours: Settings, skipped: str, directive: str) -> Settings:
    if any(part in directive for part in _listed(ours.get("job_directives_skip", []))):
        return {}  # dask-jobqueue would have skipped this line too.
    lines = {"job_directives_skip": skipped, "job_extra_directives": directive}
    return {key: [*_listed(ours.get(key, [])), line] for key, line in lines.items()}


def _listed(value: str | list[str]) -> list[str]:
    return value if isinstance(value, list) else [value]


def _launcher(command: str) -> Settings:
    launcher, _, python = command.strip().rpartition(" ")
    why = "nodes run the Python that runs `up`"
    if launcher and "python" in python:
        raise PartlyError({"job_launcher": launcher}, f"its launcher is kept, but {why}")
    raise ValueError(why)


def _worker_options(arguments: str | list[str]) -> Settings:
    text, found = " ".join(map(str, _listed(arguments))), Settings()
    if ports := [int(port) for ends in re.findall(_PORTS, text) for port in ends if port]:
        found["worker_ports"] = f"{min(ports)}:{max(ports)}"
    if others := re.findall(r"--[\w-]+", re.sub(_PORTS, "", text)):
        advice = "see worker_resources and dask_config"
        raise PartlyError(
            found, f"workers drain before walltime unasked; for {', '.join(others)}, {advice}"
        )
    return found


def _walltime(system: str, text: str) -> Settings:
    """Convert a walltime. `00:30` is 30 seconds to Slurm and PBS, and 30 minutes to LSF."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        return {"walltime": text}
    counts = [int(count) for count in match[2].split(":")]
    if match[1] or len(counts) == 3:
        largest = 3600
    elif len(counts) == 2:
        largest = 3600 if system == "lsf" else 60
    else:
        largest = 1 if system == "pbs" else 60
    seconds = sum(count * largest // 60**place for place, count in enumerate(counts))
    return {"walltime": describe_duration(int(match[1] or 0) * 86400 + seconds)}
