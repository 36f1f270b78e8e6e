"""The commands of PBS and LSF. Jobs really run, on this machine.

They follow the systems' manuals, and PBS's answers are those recorded from OpenPBS 23.06.

    queue.py FOLDER COMMAND [ARGUMENT]...

A job is FOLDER/ID.json while it lasts. In the queue `closed` it waits for ever, and `lim` runs two
at a time. A job gets only a login's variables unless it was submitted with all, and then anyone can
read them. While FOLDER/down exists, so is the server.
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
    "pbs": ("qsub", "qstat", "qselect", "qdel", "qsig"),
    "lsf": ("bsub", "bjobs", "bkill", "bqueues", "lsid", "bstop", "bresume"),
}
MINUTES = {"normal": 2880, "short": 2, "closed": 2880, "lim": 2880}
# Only PBS has these. `open` has the server's limit, and `route` passes its jobs on.
SERVER_MINUTES, ROUTES = 15, {"route": "short"}
MOST_CPUS, MOST_RUNNING = 32, 2
KILL_SECONDS = 10
EXITING_SECONDS = 2  # PBS keeps a job in state E for its epilogue.
LOGIN = ("HOME", "USER", "LOGNAME", "TEST_BOX")
WAITS = {  # What PBS says, and what LSF does.
    "closed": ("Not Running: Queue not started.", "The queue is inactivated by the administrator"),
    "lim": (
        "Not Running: Queue lim job limit reached for user ann",
        "User has reached the per-user job slot limit of the queue",
    ),
    "too large": ("Can Never Run: Insufficient amount of resource: ncpus (R: 64 A: 32 T: 32)", ""),
}
DOWN = {
    "pbs": "Connection refused\n{}: cannot connect to server head (errno=15010)",
    "lsf": "LSF is down. Please wait ...",
}


def jobs():
    for path in sorted(FOLDER.glob("*.json")):
        with suppress(FileNotFoundError, ValueError):
            yield json.loads(path.read_text())


def directives(script, prefix):
    lines = re.findall(rf"^{prefix} (.*)", script, re.MULTILINE)
    return [word for line in lines for word in shlex.split(line)]


def new_id(suffix):
    with (FOLDER / "ids").open("a") as ids:
        ids.write(".")
        ids.flush()
        return f"{ids.tell()}{suffix}"


def has(id, mark):
    return (FOLDER / f"{id}.{mark}").exists()


def waits_for(job):
    """Return a key of WAITS, or None for a job that may run."""
    ahead = [
        other
        for other in jobs()
        if other["queue"] == job["queue"] == "lim" and other["time"] < job["time"]
    ]
    return job["never"] or ("lim" if len(ahead) >= MOST_RUNNING else None)


def submit(script, name, queue, minutes, output, variable, exported, suffix="", never=None):
    id, never = new_id(suffix), "closed" if queue == "closed" else never
    job = {"id": id, "name": name, "queue": queue, "never": never, "time": time.time()}
    job |= {"minutes": minutes, "variables": dict(os.environ) if exported else {}}
    login = {name: os.environ[name] for name in LOGIN if name in os.environ}
    (FOLDER / f"{id}.sh").write_text(script)
    (FOLDER / f"{id}.json").write_text(json.dumps(job))
    if not never:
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
    while (job := {job["id"]: job for job in jobs()}.get(id)) and waits_for(job):
        time.sleep(0.2)
    if not job:
        return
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

    limit, is_stopped = time.monotonic() + 60 * float(minutes), False
    while shell.poll() is None and time.monotonic() < limit and not has(id, "cancel"):
        began = time.monotonic()
        if is_stopped != has(id, "suspended"):
            send(signal.SIGSTOP if (is_stopped := not is_stopped) else signal.SIGCONT)
        time.sleep(0.2)
        limit += is_stopped * (time.monotonic() - began)
    if time.monotonic() >= limit:
        (FOLDER / f"{id}.overran").touch()
    if shell.poll() is None:  # PBS's accounts give it Exit_status=271.
        (FOLDER / f"{id}.killed").touch()
    send(signal.SIGCONT)
    send(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(KILL_SECONDS)
    send(signal.SIGKILL)
    if variable == "PBS_JOBID":
        (FOLDER / f"{id}.exiting").touch()
        time.sleep(EXITING_SECONDS)
    (FOLDER / f"{id}.json").unlink()


def cancel(ids, unknown):
    known = {job["id"]: job for job in jobs()}
    for id in known.keys() & set(ids):
        if waits_for(known[id]):
            (FOLDER / f"{id}.json").unlink()
        else:
            (FOLDER / f"{id}.cancel").touch()
    complaints = [unknown.format(id) for id in ids if id not in known]
    exiting = [id for id in known.keys() & set(ids) if has(id, "exiting")]
    complaints += [f"qdel: Request invalid for state of job {id}" for id in exiting]
    sys.exit("\n".join(complaints) or None)


def qsub(*arguments):
    script = sys.stdin.read()
    listed = getopt.getopt([*directives(script, "#PBS"), *arguments], "A:j:l:N:o:q:r:V")[0]
    options, resources = dict(listed), ",".join(value for key, value in listed if key == "-l")
    if (queue := options.get("-q", "normal")) not in (*MINUTES, *ROUTES, "open"):
        sys.exit("qsub: Unknown queue")
    if "ngpus=" in resources:  # A new site has no such resource.
        sys.exit("qsub: Unknown resource: ngpus")
    hours, minutes = map(int, re.findall(r"walltime=(\d+):(\d\d):00", resources)[-1])
    if (walltime := 60 * hours + minutes) > MINUTES.get(ROUTES.get(queue, queue), SERVER_MINUTES):
        if queue in ROUTES:  # Only the server's own log says that no destination took the job.
            return print(new_id(".head"))
        sys.exit("qsub: Job violates queue and/or server resource limits")
    is_large = any(int(cpus) > MOST_CPUS for cpus in re.findall(r"ncpus=(\d+)", resources))
    job = options["-N"], ROUTES.get(queue, queue), walltime, options["-o"], "PBS_JOBID"
    print(submit(script, *job, "-V" in options, ".head", "too large" if is_large else None))


def qselect(_option, _user, *elsewhere):
    if elsewhere:
        sys.exit(f"qselect: cannot connect to server {elsewhere[1][1:]} (errno=15008)")
    print(*(job["id"] for job in jobs()), sep="\n")


def qstat(*arguments):
    if arguments[0] == "-B":
        print("Server: head\n    server_state = Active\n    default_queue = normal")
        return print(f"    resources_max.walltime = {clock(SERVER_MINUTES)}\n")
    if arguments[0] == "-Q":
        return print(f"Queue: {arguments[2]}\n    {described_queue(arguments[2])}\n")
    if arguments[0] == "-x":
        sys.exit("qstat: PBS is not configured to maintain job history")
    known = {job["id"]: job for job in jobs()}
    for job in filter(None, map(known.get, arguments[1:])):
        name = f"    Job_Name = {job['name']}"
        state = "E" if has(job["id"], "exiting") else "S" if has(job["id"], "suspended") else "R"
        state = f"Q\n    comment = {WAITS[why][0]}" if (why := waits_for(job)) else state
        print(f"Job Id: {job['id']}\n{name[:60]}\n\t{name[60:]}\n    job_state = {state}")
        print(f"    Resource_List.walltime = {clock(job['minutes'])}")
        print("    Variable_List =", ",".join(map("=".join, job["variables"].items())), "\n")
    unknown = [id for id in arguments[1:] if id not in known]
    sys.exit("\n".join(f"qstat: Unknown Job Id {id}" for id in unknown) or None)


def described_queue(name):
    if name in ROUTES:
        return f"queue_type = Route\n    route_destinations = {ROUTES[name]}"
    if name in MINUTES:
        return f"queue_type = Execution\n    resources_max.walltime = {clock(MINUTES[name])}"
    return "queue_type = Execution" if name == "open" else sys.exit(f"qstat: Unknown queue {name}")


def clock(minutes):
    return "{:02}:{:02}:00".format(*divmod(minutes, 60))


def qsig(_option, signal, id):
    {"suspend": bstop, "resume": bresume}[signal](id)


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
        state, why = "USUSP" if has(job["id"], "suspended") else "RUN", "-"
        if wait := waits_for(job):
            state, why = "PEND", WAITS[wait][1]
        print(job["id"], state, f"{job['minutes']:.1f}/head", job["name"], why, sep="|")
    sys.exit(None if found else "No unfinished job found")


def bkill(*ids):
    cancel(ids, "Job <{}>: No matching job found")


def bstop(id):
    (FOLDER / f"{id}.suspended").touch()


def bresume(id):
    (FOLDER / f"{id}.suspended").unlink()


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
    for system, names in COMMANDS.items():
        if sys.argv[2] in names and (FOLDER / "down").exists():
            sys.exit(DOWN[system].format(sys.argv[2]))
    globals()[sys.argv[2]](*sys.argv[3:])
