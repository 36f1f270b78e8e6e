"""The commands of PBS and LSF, as their manuals have them. Jobs really run, on this machine.

    queue.py FOLDER COMMAND [ARGUMENT]...

A job is FOLDER/ID.json while it lasts. In the queue `closed` it waits for ever. A job gets only a
login's variables unless it was submitted with all, and then anyone can read them.
"""

import getopt
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

COMMANDS = {
    "pbs": ("qsub", "qstat", "qselect", "qdel"),
    "lsf": ("bsub", "bjobs", "bkill", "bqueues", "lsid"),
}
MINUTES = {"normal": 2880, "short": 2, "closed": 2880}
KILL_SECONDS = 10
EXITING_SECONDS = 2  # PBS keeps a job in state E for its epilogue.
LOGIN = ("HOME", "USER", "LOGNAME", "TEST_BOX")


def jobs():
    for path in sorted(FOLDER.glob("*.json")):
        with suppress(FileNotFoundError, ValueError):
            yield json.loads(path.read_text())


def directives(script, prefix):
    lines = re.findall(rf"^{prefix} (.*)", script, re.MULTILINE)
    return [word for line in lines for word in shlex.split(line)]


def submit(script, name, queue, minutes, output, variable, exported, suffix=""):
    with (FOLDER / "ids").open("a") as ids:
        ids.write(".")
        ids.flush()
        id = f"{ids.tell()}{suffix}"
    job = {"id": id, "name": name, "queue": queue, "waiting": queue == "closed"}
    job |= {"minutes": minutes, "variables": dict(os.environ) if exported else {}}
    login = {name: os.environ[name] for name in LOGIN if name in os.environ}
    (FOLDER / f"{id}.sh").write_text(script)
    (FOLDER / f"{id}.json").write_text(json.dumps(job))
    if not job["waiting"]:
        command = ["execute", id, variable, str(minutes), output]
        subprocess.Popen(
            [sys.executable, "-IS", __file__, FOLDER, *command],
            start_new_session=True,
            env={"PATH": os.defpath} | login | job["variables"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )
    return id


def execute(id, variable, minutes, output):
    """As on the execution host: the job is a session, and ends with all that is in it."""
    with Path(output).open("a") as file:
        environment = os.environ | {variable: id}
        shell = subprocess.Popen(
            ["bash", FOLDER / f"{id}.sh"],
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )

    def send(number):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(OSError):
                if os.getsid(pid) == shell.pid:
                    os.kill(pid, number)

    limit = time.monotonic() + 60 * float(minutes)
    cancelled = FOLDER / f"{id}.cancel"
    while shell.poll() is None and time.monotonic() < limit and not cancelled.exists():
        time.sleep(0.2)
    if time.monotonic() >= limit:
        (FOLDER / f"{id}.overran").touch()
    send(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(KILL_SECONDS)
    send(signal.SIGKILL)
    if variable == "PBS_JOBID":
        (FOLDER / f"{id}.exiting").touch()
        time.sleep(EXITING_SECONDS)
    (FOLDER / f"{id}.json").unlink()


def is_exiting(id):
    return (FOLDER / f"{id}.exiting").exists()


def cancel(ids, unknown):
    known = {job["id"]: job for job in jobs()}
    for id in known.keys() & set(ids):
        if known[id]["waiting"]:
            (FOLDER / f"{id}.json").unlink()
        else:
            (FOLDER / f"{id}.cancel").touch()
    complaints = [unknown.format(id) for id in ids if id not in known]
    exiting = filter(is_exiting, known.keys() & set(ids))
    complaints += [f"qdel: Request invalid for state of job {id}" for id in exiting]
    sys.exit("\n".join(complaints) or None)


def qsub(*arguments):
    script = sys.stdin.read()
    listed = getopt.getopt([*directives(script, "#PBS"), *arguments], "A:j:l:N:o:q:r:V")[0]
    options, resources = dict(listed), ",".join(value for key, value in listed if key == "-l")
    if (queue := options.get("-q", "normal")) not in MINUTES:
        sys.exit("qsub: Unknown queue")
    hours, minutes = map(int, re.findall(r"walltime=(\d+):(\d\d):00", resources)[-1])
    if (walltime := 60 * hours + minutes) > MINUTES[queue]:
        sys.exit("qsub: Job violates queue and/or server resource limits")
    job = options["-N"], queue, walltime, options["-o"]
    print(submit(script, *job, "PBS_JOBID", "-V" in options, ".head"))


def qselect(_option, _user, *elsewhere):
    if elsewhere:
        sys.exit(f"qselect: cannot connect to server {elsewhere[1][1:]} (errno=15008)")
    print(*(job["id"] for job in jobs()), sep="\n")


def qstat(*arguments):
    if arguments[0] == "-B":
        return print("Server: head\n    server_state = Active\n    default_queue = normal\n")
    if arguments[0] == "-Q":
        if (limit := MINUTES.get(arguments[2])) is None:
            sys.exit(f"qstat: Unknown queue {arguments[2]}")
        walltime = f"{limit // 60:02}:{limit % 60:02}:00"
        return print(f"Queue: {arguments[2]}\n    resources_max.walltime = {walltime}\n")
    if arguments[0] == "-x":
        sys.exit("qstat: PBS is not configured to maintain job history")
    known = {job["id"]: job for job in jobs()}
    for job in filter(None, map(known.get, arguments[1:])):
        name = f"    Job_Name = {job['name']}"
        state = "Q\n    comment = Not Running: Queue not started." if job["waiting"] else "R"
        state = "E" if is_exiting(job["id"]) else state
        print(f"Job Id: {job['id']}\n{name[:60]}\n\t{name[60:]}\n    job_state = {state}")
        print("    Resource_List.walltime = {:02}:{:02}:00".format(*divmod(job["minutes"], 60)))
        print("    Variable_List =", ",".join(map("=".join, job["variables"].items())), "\n")
    unknown = [id for id in arguments[1:] if id not in known]
    sys.exit("\n".join(f"qstat: Unknown Job Id {id}" for id in unknown) or None)


def qdel(*ids):
    cancel(ids, "qdel: Unknown Job Id {}")


def bsub(*arguments):
    script = sys.stdin.read()
    words = [word for word in [*directives(script, "#BSUB"), *arguments] if word != "-rn"]
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert options.keys() <= {"-J", "-M", "-P", "-R", "-W", "-env", "-gpu", "-n", "-o", "-q"}
    if (queue := options.get("-q", "normal")) not in MINUTES:
        sys.exit(f"{queue}: No such queue. Job not submitted.")
    hours, minutes = map(int, options["-W"].split(":"))
    if (walltime := 60 * hours + minutes) > MINUTES[queue]:
        sys.exit("RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.")
    exported = options.get("-env", "all") != "none"
    id = submit(script, options["-J"], queue, walltime, options["-o"], "LSB_JOBID", exported)
    print(f"Job <{id}> is submitted to queue <{queue}>.")


def bjobs(_noheader, _option, columns, id=None):
    if id:
        sys.exit(f"Job <{id}> is not found")
    assert columns == "jobid stat runtimelimit job_name pend_reason delimiter='|'"
    for job in (found := list(jobs())):
        state, why = "RUN", "-"
        if job["waiting"]:
            state, why = "PEND", "The queue is inactivated by the administrator"
        print(job["id"], state, f"{job['minutes']:.1f}/head", job["name"], why, sep="|")
    sys.exit(None if found else "No unfinished job found")


def bkill(*ids):
    cancel(ids, "Job <{}>: No matching job found")


def bqueues(_long, *names):
    for name in names or MINUTES:
        if name not in MINUTES:
            sys.exit(f"{name}: No such queue")
        default = "  This is one of the default queues." if name == "normal" else ""
        print(f"QUEUE: {name}\n  -- A queue.{default}\n\n RUNLIMIT\n {MINUTES[name]:.1f} min\n")


def lsid():
    print("IBM Spectrum LSF Standard 10.1.0.14\n\nMy cluster name is stand-in")


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    with (FOLDER / "calls").open("a") as calls:
        print(sys.argv[2], file=calls)
    globals()[sys.argv[2]](*sys.argv[3:])
