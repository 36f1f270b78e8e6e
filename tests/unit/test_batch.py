"""What the batch systems' commands say, and the headers that we write for them."""

import json
import os
import random
import subprocess
from importlib import import_module
from unittest import mock

import pytest

from daskstack import ConfigError, DaskStackError
from daskstack.model.cluster import Identity, Keys
from daskstack.settings import schema
from daskstack.system import paths
from daskstack.targets.batch import preflight, script
from daskstack.targets.batch.header import Header
from daskstack.targets.batch.jobs import Jobs
from daskstack.targets.batch.lsf import Lsf
from daskstack.targets.batch.pbs import Pbs
from daskstack.targets.batch.slurm import Slurm
from daskstack.targets.common.protocol import backend_for


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Puts shell scripts in place of a batch system's commands. Returns the file of their calls."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(**scripts):
        for name, text in ({"scontrol": "echo ClusterName = home"} | scripts).items():
            (tmp_path / name).write_text(
                f'#!/bin/sh\necho {name} "$@" >>{tmp_path}/calls\n{text}\n'
            )
            (tmp_path / name).chmod(0o755)
        return tmp_path / "calls"

    return install


def spec_of(**settings):
    return schema.validate({"target": "slurm"} | settings)


def header_of(system, spec):
    return Header(system, spec.template("worker", Keys("", "", "")), 60)


def jobs_in(folder):
    (folder / "jobs").mkdir()
    return Jobs(Slurm(), Identity("ab" * 8, "etl", "slurm", "", "", 1, str(folder)))


@pytest.mark.parametrize(
    ("said", "id"),
    [
        ("6", "6"),
        ("6;east", "6;east"),
        ("Submitted batch job 6 on cluster home", "6"),
        ("Hours left:\n730\n6", "6"),
        ("6\nHours left:\n730", "6"),
        ("Thank you.", "6"),
    ],
)
def test_a_jobs_id_is_confirmed_by_its_name(commands, tmp_path, said, id):
    row = f"6|PENDING|Priority|1:00:00|dask.{'ab' * 8}.1.worker-1.etl"
    commands(sbatch=f"echo '{said}'", squeue=f"echo '{row}'; echo '730|RUNNING|None|1:00|other'")
    template = spec_of().template("worker", Keys("", "", ""))
    assert jobs_in(tmp_path).submit("worker-1", "", template, None) == id


def test_jobs_are_listed_and_cancelled_on_the_cluster_that_took_them(commands, tmp_path):
    there = 'case "$1" in --clusters=east) echo "6|PENDING|Priority|2:00|x";; esac'
    calls = commands(sbatch="echo '6;east'", squeue=there, scancel="")
    jobs, template = jobs_in(tmp_path), spec_of().template("worker", Keys("", "", ""))
    jobs.record("worker-1", jobs.submit("worker-1", "", template, None), "", 60)
    assert [(m.id, m.state) for m in jobs.machines()] == [("6;east", "queued")]
    assert json.loads((tmp_path / "jobs/worker-1.walltime").read_text())[1] == 108
    Slurm().cancel([job.id for job in jobs.listed()])
    assert "scancel --quiet --clusters=east 6" in calls.read_text()


def test_a_job_that_the_site_has_renamed_is_still_ours(commands, tmp_path, monkeypatch):
    commands(squeue="echo '6|PENDING|Priority|2:00|renamed'; echo '7|RUNNING|None|2:00|other'")
    monkeypatch.setenv("DASKSTACK_HOME", str(tmp_path / "home"))
    backend = backend_for(spec_of().place)
    identity = backend.open(Identity("ab" * 8, "etl", "slurm", backend.scope(), "", 1))
    Jobs(Slurm(), identity).record("worker-1", "6", "", 2)
    assert [resource.id for resource in backend.resources(identity.cluster_id)] == ["6"]


@pytest.mark.parametrize("directive", ["-M east", "--clusters=home,east", "-N 1 -Meast"])
def test_a_cluster_that_cannot_be_listed_is_refused(commands, directive):
    commands(squeue="echo 'There is a problem talking to the database' >&2; exit 1")
    header = header_of(Slurm(), spec_of(job_extra_directives=directive))
    with pytest.raises(ConfigError, match="Jobs would go to east"):
        preflight.check_places(Slurm(), header)


def test_a_refused_header_is_shown_and_a_prefix_is_not_doubled(commands):
    commands(sbatch="echo Invalid feature >&2; exit 1")
    header = header_of(Slurm(), spec_of(job_extra_directives="#SBATCH --constraint=none"))
    with pytest.raises(ConfigError, match=r"(?s)Invalid feature.*\n#SBATCH --constraint=none\n"):
        preflight.try_out(Slurm(), header, str(header))


def test_the_shells_defaults_are_shown_and_never_beat_a_setting(commands, monkeypatch):
    for name, value in {"ACCOUNT": "old", "QOS": "high", "TIMELIMIT": "2", "WAIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    header = header_of(Slurm(), spec := spec_of(account="new"))
    assert ["--qos=high" in str(header), "old" in str(header)] == [True, False]
    (warning,) = preflight.check_header(header, spec, is_live=False)
    assert "SBATCH_ACCOUNT, SBATCH_TIMELIMIT, SBATCH_WAIT" in warning
    assert "--account=old" in str(header_of(Slurm(), spec_of()))
    commands(sbatch="echo ${SBATCH_ACCOUNT-unset}")
    assert Slurm().submit("", "name", "out", None) == "unset\n"


@pytest.mark.parametrize(
    ("system", "key", "directive"),
    [
        (Slurm(), "walltime", "--time=1"),
        (Slurm(), "account", "-A other"),
        (Pbs(), "walltime", "-l place=excl,walltime=1:00:00"),
        (Lsf(), "queue", "-q other"),
    ],
)
def test_a_directive_that_would_overrule_a_setting_is_refused(system, key, directive):
    spec = spec_of(job_extra_directives=[directive, "--time-min=1"], **{key: "1h"})
    with pytest.raises(ConfigError, match=f"^{key} is set, but `{directive}`[^\n]*$"):
        preflight.check_header(header_of(system, spec), spec, is_live=False)
    assert preflight.check_header(header_of(system, spec), spec, is_live=True)


@pytest.mark.parametrize(("system", "skip"), [(Slurm(), "-n"), (Lsf(), "-M")])
def test_skipping_an_option_keeps_a_name_that_holds_it(system, skip):
    spec = spec_of(account="lab-north-MAPS", queue="gpu-normal", job_directives_skip=skip)
    header = str(header_of(system, spec))
    assert ["lab-north" in header, "gpu-normal" in header, f" {skip} " in header] == [1, 1, 0]
    spec = spec_of(account="lab", job_directives_skip=["-A", "-P"])
    assert "account is set" in preflight.check_header(header_of(system, spec), spec, False).pop()


@pytest.mark.parametrize(
    ("line", "limit"),
    [('LSF_UNIT_FOR_LIMITS="MB"', "2000"), ("LSF_UNIT_FOR_LIMITS = GB", "2"), ("", "2000MB")],
)
def test_lsfs_unit_is_never_guessed(monkeypatch, tmp_path, line, limit):
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    (tmp_path / "lsf.conf").write_text(line)
    assert f"#BSUB -M {limit}\n" in str(header_of(Lsf(), spec_of()))


def test_a_job_gets_variables_and_functions_as_they_were(tmp_path):
    given = {"A": "it's $(false)\n\udcff", "PBS_JOBID": "old", "UID": "7", "not a name": ""}
    given["BASH_FUNC_module%%"] = "() {  echo loaded $1\n}"
    file = paths.write_private(tmp_path / "env", script.exports(given))
    command = ["bash", "-ec", f'. {file}; bash -c "module it"; printf %s "$A$PBS_JOBID"']
    said = subprocess.check_output(command, env={"PBS_JOBID": "new", "PATH": os.defpath})
    assert said == b"loaded it\nit's $(false)\n\xffnew"


@pytest.mark.parametrize(
    ("complaint", "harmless"),
    [
        ("qstat: Unknown Job Id 7.head", True),
        ("qstat: 7.head Job has finished, use -x or -H to obtain historical job information", True),
        ("qstat: Unauthorized Request Job 7.head", False),
        ("qstat: Unknown Job Id 7.head\nqstat: cannot connect to server head (errno=15010)", False),
    ],
)
def test_a_listing_that_fails_is_not_an_empty_queue(tmp_path, monkeypatch, complaint, harmless):
    for name, text in {
        "qselect": "echo 7.head",
        "qstat": f"echo '{complaint}' >&2; exit 1",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    if harmless:
        assert Pbs().jobs() == []
    else:
        with pytest.raises(DaskStackError, match=r"PBS (refused|does not answer) qstat"):
            Pbs().jobs()


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("QOSMaxJobsPerUserLimit", True),
        ("AssocGrpGRES", True),
        ("QOSMaxCpuPerJobLimit", False),
        ("Priority", False),
    ],
)
def test_only_a_limit_that_our_own_jobs_use_up_counts_as_quota(reason, expected):
    assert Slurm().is_quota(reason) == expected


def jobqueue_header(target, settings, minutes):
    """The header that dask-jobqueue writes for these settings, which users may have adapted to."""
    with mock.patch("signal.signal"):  # Importing it takes over Ctrl-C.
        job_class = getattr(import_module(f"dask_jobqueue.{target}"), f"{target.upper()}Job")
    cpu, memory, gpus = settings["worker_cpu"], settings["worker_memory"], settings["worker_gpu"]
    walltime = f"{minutes // 60:02}:{minutes % 60:02}"
    chunk = f"select=1:ncpus={cpu}:mem={-(-memory // 2**20)}mb" + f":ngpus={gpus}" * bool(gpus)
    own, gpu = {
        "slurm": ({"walltime": f"{walltime}:00"}, f"--gres=gpu:{gpus}"),
        "pbs": ({"walltime": f"{walltime}:00", "resource_spec": chunk}, None),
        "lsf": ({"walltime": walltime}, f'-gpu "num={gpus}"'),
    }[target]
    job = job_class(
        name="daskstack",
        job_name="daskstack",
        cores=cpu,
        memory=memory,
        queue=settings["queue"],
        job_directives_skip=[settings["job_directives_skip"]],
        job_extra_directives=[gpu] * bool(gpu and gpus) + ["--extra"],
        **own | {"project" if target == "lsf" else "account": settings["account"]},
    )
    return f"#!/usr/bin/env bash\n{job.job_header}\n\n"


@pytest.mark.parametrize("system", [Slurm(), Pbs(), Lsf()], ids=lambda system: system.title)
def test_our_headers_are_those_of_dask_jobqueue(system, monkeypatch, tmp_path):
    chance, target = random.Random(0), system.title.lower()
    monkeypatch.setenv("LSF_ENVDIR", str(tmp_path))
    monkeypatch.setenv("PBS_ACCOUNT", "from-the-shell")
    for _ in range(100):
        unit = chance.choice(["LSF_UNIT_FOR_LIMITS=KB", "LSF_UNIT_FOR_LIMITS=MB"])
        (tmp_path / "lsf.conf").write_text(f"{unit}\n#LSF_UNIT_FOR_LIMITS=GB\n")
        settings = {
            "queue": chance.choice([None, "long"]),
            "account": chance.choice([None, "0123"]),
            "worker_cpu": chance.choice([1, 2, 48]),
            "worker_memory": int(10 ** chance.uniform(8, 12)),
            "worker_gpu": chance.choice([0, 2]),
            "job_directives_skip": chance.choice(["nothing", "--mem", "span", "-n", "H -A"]),
        }
        given = schema.merge(settings, {"target": target, "job_extra_directives": "--extra"})
        template = schema.validate(given).template("worker", Keys("", "", ""))
        minutes = chance.randrange(1, 10_000)
        ours = str(Header(system, template, minutes))
        assert ours == jobqueue_header(target, settings, minutes)


def test_a_job_that_slurm_has_not_looked_at_waits_for_something_with_a_name():
    listing = "1|PENDING|None|1:00|a\n2|PENDING|Priority|1:00|b\n3|RUNNING|None|UNLIMITED|c\n"
    with mock.patch.object(Slurm, "run", return_value=listing):
        assert [job.waiting for job in Slurm().jobs()] == ["just submitted", "Priority", ""]


# These answers were recorded from OpenPBS 23.06.
@pytest.mark.parametrize(
    "reason",
    [
        "Not Running: Queue lim job limit reached for user ann",
        "Not Running: Server job limit reached for project p",
        "qsub: would exceed user ann's limit in complex",
        "Not Running: Queue lim per-group limit reached on resource ncpus",
        "Not Running: User has reached queue lim running job limit.",
    ],
)
def test_each_wording_of_a_pbs_limit_counts_as_quota(reason):
    assert Pbs().is_quota(reason)


def test_a_route_that_leads_back_to_itself_is_followed_once(commands):
    queues = {
        "*-B*": "Server: head",
        "*route": "Queue: route\n    route_destinations = short,route",
        "*short": "Queue: short\n    resources_max.walltime = 00:10:00",
    }
    cases = " ".join(f"{asked}) echo '{said}';;" for asked, said in queues.items())
    commands(qstat=f'case "$*" in {cases} esac')
    assert Pbs().longest("route", "") == 10


@pytest.mark.parametrize(
    ("letter", "comment", "state", "cause"),
    [
        ("Q", "Can Never Run: Insufficient amount of resource: ncpus", "exited", "Can Never Run"),
        ("Q", "Not Running: Insufficient amount of resource: ncpus", "queued", "Not Running"),
        ("S", "Job run at Sat", "running", "has suspended its job"),
    ],
)
def test_a_job_that_can_never_run_fails_and_a_suspended_one_says_so(
    commands, tmp_path, letter, comment, state, cause
):
    record = f"Job Id: 7.head\n    Job_Name = x\n    job_state = {letter}\n    comment = {comment}"
    commands(qselect="echo 7.head", qstat=f"echo '{record}'")
    jobs = jobs_in(tmp_path)
    jobs.system = Pbs()
    jobs.record("worker-1", "7.head", "first", None)
    (machine,) = jobs.machines()
    assert (machine.state, cause in machine.cause) == (state, True)
