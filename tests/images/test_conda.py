"""Conda's packages in an image, from conda-forge, and the same image under Apptainer."""

import json
import os
import resource
import subprocess
import sysconfig
from functools import partial
from unittest import mock

import pytest
import yaml

from daskstack import ConfigError
from daskstack.images import shipped_files
from daskstack.images.resolve.conda import environment, sources
from daskstack.images.resolve.requirements import Requirements
from tests.conftest import on, require
from tests.harness import ROOT, registry, until
from tests.harness.targets import base_image, docker
from tests.harness.tools import conda_environment
from tests.images.test_build import NO_ENGINE
from tests.images.test_lock import AMD64, resolve, write

SMALL = "channels: [conda-forge]\ndependencies:\n  - jq=1.7\n  - jupyterlab\n  - pip: [idna==3.7]\n"
GEO = "dependencies:\n  - pyproj\n  - jq\n  - pip: [idna==3.7]\n"
JOB = """
import os, subprocess, sys
from distributed import Client

def work():
    import idna, pyproj
    east, _ = pyproj.Transformer.from_crs(4326, 32631).transform(0, 3)
    doubled = subprocess.check_output(["jq", "-n", "21 * 2"], text=True).strip()
    open("from-a-worker", "w").close()
    return round(east), doubled, idna.__version__, os.environ["PROJ_DATA"], sys.prefix

print(*Client().submit(work).result())
"""


def names(locked):
    return {record["name"]: record["version"] for record in locked.conda.records}


def test_an_environment_file_is_solved_and_its_lock_gives_the_same_again(tmp_path):
    locked = resolve(write(tmp_path / "environment.yml", SMALL))
    assert (names(locked)["jq"][:3], locked.versions["idna"]) == ("1.7", "3.7")
    assert "jupyterlab" in locked.left_out
    assert resolve(locked.path).conda.pins() == locked.conda.pins()


@pytest.mark.parametrize("name", ["pixi.lock", "conda-lock.yml"])
def test_a_lock_of_pixi_or_conda_lock_is_followed(tmp_path, name):
    records = resolve(write(tmp_path / "environment.yml", SMALL)).conda.records
    channel = records[0]["url"].rsplit("/", 2)[0]
    if name == "pixi.lock":
        listed = [{"conda": record["url"]} for record in records]
        default = {"channels": [{"url": channel}], "packages": {"linux-64": listed}}
        packages = [{"conda": r["url"], "sha256": r["sha256"]} for r in records]
        lock = {"version": 6, "environments": {"default": default}, "packages": packages}
    else:
        metadata = {"content_hash": {"linux-64": "0"}, "platforms": ["linux-64"], "sources": []}
        metadata["channels"] = [{"url": "conda-forge", "used_env_vars": []}]
        same = {"manager": "conda", "platform": "linux-64", "dependencies": {}, "optional": False}
        packages = [
            {key: r[key] for key in ("name", "version", "url")}
            | same
            | {"hash": {"md5": r["md5"], "sha256": r["sha256"]}, "category": "main"}
            for r in records
        ]
        lock = {"version": 1, "metadata": metadata, "package": packages}
    file = write(tmp_path / name, yaml.safe_dump(lock))
    assert (resolve(file).conda.prefix / "bin/jq").is_file()
    with pytest.raises(ConfigError, match="no packages for linux-aarch64"):
        resolve(file, architecture="arm64")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("jq=99", r"jq=99 comes from .*line 3"),
        ("python=3.9", r"python=3.9 comes from .*line 3"),
        ("[a, b]", r"line 3 is not a package"),
        ("pip: [numpy=1]", r"line 3: 'numpy=1' is not a requirement"),
    ],
)
def test_what_cannot_be_solved_is_named_with_its_line(tmp_path, line, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve(write(tmp_path / "environment.yml", f"dependencies:\n  - zlib\n  - {line}\n"))


def test_micromambas_records_are_shipped_under_a_low_limit_on_open_files(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    for file in conda_environment("jq-1.8", "jq=1.8.1").glob("conda-meta/*.json"):
        named = json.loads(file.read_text()) | {"channel": "conda-forge"}  # Conda gives an address.
        (tmp_path / "conda-meta" / file.name).write_text(json.dumps(named))
    sources.add_current(wants := Requirements(), tmp_path, AMD64)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    few = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (16, limits[1]))
    with mock.patch.object(subprocess, "run", partial(subprocess.run, preexec_fn=few)):
        environment.unpack(wants.conda.records, AMD64, tmp_path / "prefix")
    assert (tmp_path / "prefix/bin/jq").is_file()


def test_the_active_environment_is_shipped_or_else_named(tmp_path, monkeypatch, capsys):
    prefix = conda_environment("jq-1.8", "jq=1.8.1")
    sources.add_current(same := Requirements(), prefix, AMD64)
    assert (environment.prepare(same.conda, AMD64, False).prefix / "bin/jq").is_file()

    for file in prefix.glob("conda-meta/*.json"):  # The same environment, as a Mac would list it.
        on_a_mac = json.loads(file.read_text()) | {"subdir": "osx-arm64", "build": "mac"}
        (tmp_path / "conda-meta").mkdir(exist_ok=True)
        (tmp_path / "conda-meta" / file.name).write_text(json.dumps(on_a_mac))
    sources.add_current(other := Requirements(), tmp_path, AMD64)
    assert list(other.conda.specs) == ["jq==1.8.1"]
    assert (environment.prepare(other.conda, AMD64, False).prefix / "lib/libonig.so").is_symlink()

    monkeypatch.setattr(environment, "is_available", lambda: False)
    assert not sources.add_current(Requirements(), prefix, AMD64)
    assert "left out: jq, " in capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"daskstack\[conda\]"):
        resolve(write(tmp_path / "environment.yml", SMALL))


@pytest.mark.thorough
@on("docker", "slurm")
def test_a_job_uses_a_conda_library_and_program(box, docker_target):
    write(box.folder / "environment.yml", GEO)
    write(box.folder / "job.py", JOB)
    settings = {"n_workers": 1, "requirements": "environment.yml", "base_image": base_image()}
    variables = {}
    if box.target.name == "slurm":
        settings["container_runtime"] = "apptainer"
        apptainer = conda_environment("apptainer", "apptainer") / "bin"
        variables["PATH"] = f"{box.environment['PATH']}{os.pathsep}{apptainer}"
    settings |= {k: v for k, v in box.target.settings().items() if k != "image"}
    flags = [f"-c{key}={value}" for key, value in settings.items()]
    said = box.run("run", box.name, *flags, "--", "python", "job.py", **variables)
    assert said.stdout.split() == [
        *("500000", "42", "3.7"),
        *("/opt/daskstack/conda/share/proj", "/opt/daskstack/conda"),
    ]
    assert (box.folder / "from-a-worker").exists()
    assert box.leftovers() == []


@pytest.mark.thorough
@on("slurm")
def test_apptainer_needs_no_docker_and_converts_an_image_once(box, docker_target, start):
    require(registry.PROGRAM, "Debian's docker-registry")
    apptainer = conda_environment("apptainer", "apptainer") / "bin"
    with registry.registry(box.folder / "registry") as (host, _):
        docker("tag", base_image(), base := f"{host}/base:1")
        docker("push", base)
        docker("rmi", base)
        outside = box.environment
        box.environment = outside | NO_ENGINE | {"PATH": f"{outside['PATH']}:{apptainer}"}
        image = {"container_runtime": "apptainer", "base_image": base, "requirements": "cpu"}
        _, client = start(n_workers=1, local_directory=str(box.folder / 'a, "b"'), **image)
    (sif,) = box.home.glob("images/*.sif")
    converted = sif.stat().st_mtime_ns
    (worker,) = client.scheduler_info()["workers"].values()
    assert worker["local_directory"].startswith(str(box.folder / 'a, "b"'))
    where = client.run_on_scheduler(lambda: __import__("dask").__file__)
    assert where.startswith("/opt/daskstack/packages")
    held, first = client.scatter("kept"), box.ids("worker")
    box.up(worker_threads=2)
    until(lambda: not first & {machine["id"] for machine in box.status()["machines"]})
    assert (client.gather(held), sif.stat().st_mtime_ns) == ("kept", converted)
    box.destroy()
    assert (box.leftovers(), list((box.folder / 'a, "b"').iterdir())) == ([], [])


HANG_UPS = """
import asyncio, os, threading
from distributed import Client, Scheduler
from daskstack.client.route import Route
from daskstack.dask_hooks import internals
from daskstack.model.cluster import Endpoint
from daskstack.providers import certificates

async def main():
    keys = certificates.issue("ab" * 8).scheduler
    where = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    scheduler = await Scheduler(protocol="tls", security=internals.security(keys), **where)
    route = Route(Endpoint("127.0.0.1", scheduler.port, 0), keys)
    hang_up = lambda: [route._dial(scheduler.port, 30, False).close() for _ in range(200)]
    (rude := threading.Thread(target=hang_up, daemon=True)).start()
    while rude.is_alive():
        async with Client(scheduler.address, security=scheduler.security, asynchronous=True) as c:
            await c.scheduler.identity()
    os._exit(0)

asyncio.run(main())
"""


@pytest.mark.thorough
def test_with_a_new_openssl_a_peer_that_hangs_up_breaks_no_other_connection():
    wanted = f"python={shipped_files.PYTHON}"
    python = conda_environment(wanted, wanted, "openssl>=3.4") / "bin/python"
    ours = os.environ | {"PYTHONPATH": f"{ROOT / 'infra'}:{sysconfig.get_path('platlib')}"}
    subprocess.run([python, "-c", HANG_UPS], env=ours, check=True, timeout=120)
