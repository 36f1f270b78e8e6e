import importlib.metadata

import pytest
import yaml

from daskstack.operations.migrate import SECTIONS
from daskstack.operations.migrate import migrate as convert
from daskstack.settings import schema, text
from daskstack.settings.migration import translate

SITE = """
distributed: {worker: {memory: {target: 0.9}}}
jobqueue:
  slurm:
    cores: 36
    memory: 100GB
    project: 0123
    walltime: 12:00:00
    interface: ib0
    scheduler-options: {interface: eth0, dashboard_address: ":1"}
    env-extra: ['export A="$HOME"']
    job-extra: [-N 1]
    header_skip: [--mem]
    extra: [--lifetime, 55m]
    local-directory: $TMPDIR
"""


def migrate(box, config, *arguments, status=0, **variables):
    places = {"DASK_CONFIG": str(config), "DASK_ROOT_CONFIG": "none", "HOME": str(box.folder)}
    return box.run("migrate", *arguments, status=status, **places, **variables)


def packaged(package, name):
    return importlib.metadata.distribution(package).locate_file(f"{package}/{name}.yaml")


def test_cloudproviders_own_defaults(local_box):
    result = migrate(local_box, packaged("dask_cloudprovider", "cloudprovider"))
    aws, fargate, gcp = (
        schema.validate(settings) for settings in yaml.safe_load_all(result.stdout)
    )
    assert (aws.worker_vm_types, aws.disk_gib("worker"), aws.tags) == (("t2.micro",), 40, {})
    assert (fargate.size("worker"), fargate.idle_timeout, fargate.private) == ((4, 16), 300, False)
    assert (gcp.place.region, gcp.network, gcp.base_image) == ("us-east1", None, None)
    assert "#   docker_image: the image is built from your own environment" in result.stdout
    assert "cloudprovider.azure, cloudprovider.digitalocean" in result.stderr


@pytest.mark.parametrize("system", ["slurm", "pbs", "lsf"])
def test_jobqueues_own_defaults(local_box, system):
    printed = migrate(local_box, packaged("dask_jobqueue", "jobqueue"), system).stdout
    assert text.from_file(printed, "") == {"target": system, "walltime": "30m"}


def test_a_sites_config_with_old_names(local_box):
    (file := local_box.folder / "site.yaml").write_text(SITE)
    printed = migrate(local_box, file, DASK_JOBQUEUE__SLURM__QUEUE="regular").stdout
    assert text.from_file(printed, "") == {
        "target": "slurm",
        "worker_cpu": "36",
        "worker_memory": "100GB",
        "queue": "regular",
        "account": "0123",
        "walltime": "12h",
        "interface": "ib0",
        "scheduler_interface": "eth0",
        "local_directory": "$TMPDIR",
        "job_script_prologue": ['export A="$HOME"'],
        "job_extra_directives": ["-N 1"],
        "job_directives_skip": ["--mem"],
    }
    assert "#   scheduler_options.dashboard_address\n" in printed
    assert "#   extra: workers drain" in printed
    refusal = migrate(local_box, file, "gcp", status=2).stderr
    assert "sets nothing under cloudprovider.gcp" in refusal


@pytest.mark.parametrize(
    ("system", "written", "meant"),
    [
        ("slurm", "90", "1h30m"),
        ("slurm", "30:00", "30m"),
        ("slurm", "2-12", "60h"),
        ("pbs", "3600", "1h"),
        ("lsf", "30:00", "30h"),
        ("lsf", "45", "45m"),
    ],
)
def test_a_walltime_is_read_as_its_system_reads_it(system, written, meant):
    assert translate(system, {"walltime": written}).settings["walltime"] == meant


def test_what_we_would_refuse_is_left_out_with_the_reason():
    section = {"filesystem_size": "10", "instance_labels": "text", "zone": "us-east1-c"}
    result = translate("gcp", section)
    assert result.settings == {"target": "gcp", "zone": "us-east1-c"}
    assert "at least 30GiB" in result.left_out["filesystem_size"]
    assert "not of the kind" in result.left_out["instance_labels"]


@pytest.mark.parametrize(
    ("target", "theirs", "ours", "warning"),
    [
        (
            "slurm",
            "job-extra: {--constraint=fat}",
            {"job_extra_directives": ["--constraint=fat"]},
            "",
        ),
        (
            "pbs",
            "env-extra: {module load a, b}",
            {"job_script_prologue": ["module load a", "b"]},
            "",
        ),
        ("slurm", "cores: 1, job-cpu: 12", {"worker_cpu": "12", "worker_threads": "1"}, ""),
        (
            "slurm",
            "job-mem: 30GB, job-extra: [-N 1]",
            {"job_directives_skip": ["--mem"], "job_extra_directives": ["-N 1", "--mem=30GB"]},
            "",
        ),
        (
            "pbs",
            "resource-spec: 'select=1:ngpus=1'",
            {"job_directives_skip": ["select="], "job_extra_directives": ["-l select=1:ngpus=1"]},
            "",
        ),
        ("lsf", "lsf-units: mb", {}, ""),
        ("lsf", "python: go --one /env/python", {"job_launcher": "go --one"}, "launcher is kept"),
        (
            "slurm",
            "scheduler-options: {port: 41000}, worker-extra-args: [--worker-port, '41001:41050']",
            {"scheduler_port": "41000", "worker_ports": "41001:41050"},
            "",
        ),
        ("aws", "env_vars: {A: b, EXTRA_PIP_PACKAGES: c}", {"environ": {"A": "b"}}, "requirements"),
        (
            "aws",
            "subnet_id: subnet-1, use_private_ip: true",
            {"subnets": "subnet-1", "private": "true"},
            "refused until you finish them: private needs a network",
        ),
        ("gcp", "public_ingress: false", {"network": "default", "private": "true"}, ""),
    ],
)
def test_the_request_stays_the_same(tmp_path, monkeypatch, capsys, target, theirs, ours, warning):
    package, name = SECTIONS[target].split(".")
    (tmp_path / "dask.yaml").write_text(f"{package}: {{{name}: {{{theirs}}}}}")
    monkeypatch.setattr("dask.config.paths", [str(tmp_path)])
    assert text.from_file(convert(target), "") == {"target": target} | ours
    said = capsys.readouterr().err
    assert (warning in said, bool(said)) == (True, bool(warning))
