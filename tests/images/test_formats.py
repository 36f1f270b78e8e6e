"""Files as other tools really write them: the image holds what they ask for."""

import hashlib
import json

import pytest
from docker.errors import DockerException

from daskstack import ConfigError
from daskstack.images.oci import repository
from daskstack.images.resolve import installed, sources
from daskstack.images.resolve.conda import sources as conda_sources
from daskstack.images.resolve.requirements import Requirements
from tests.images.conftest import make_project, make_wheel
from tests.images.test_lock import AMD64, resolve, write

pytestmark = pytest.mark.usefixtures("own_cache")
LOCK = 'lock-version = "1.0"\ncreated-by = "a test"\n'
PROJECT = """
[project]
name = "service"
version = "1"
requires-python = ">=3.11"
dependencies = ["app"]
[tool.uv]
package = false
find-links = ["wheels"]
override-dependencies = ["bounded==2.0", "clashing; sys_platform == 'never'"]
"""
EXPLICIT = """# platform: linux-64
@EXPLICIT
https://mirror.invalid/conda-forge/{}/zlib-1.3.1-hb9d3cd8_2.conda#c9f075ab2f33b3bbee9e62d4ad0a6cd8
"""


def gather(path):
    return sources.gather([str(path)], AMD64)


@pytest.mark.parametrize("name", ["pylock.toml", "pyproject.toml"])
def test_overrides_hold_from_any_folder(tmp_path, monkeypatch, name):
    wheels = tmp_path / "service/wheels"
    make_wheel(wheels, "app", "1.0", requires=["bounded<2", "clashing"])
    for wheel in ("bounded", "1.0"), ("bounded", "2.0"), ("clashing", "1.0"):
        make_wheel(wheels, *wheel)
    write(wheels.parent / "pyproject.toml", PROJECT)
    lock = LOCK
    for wheel in (next(wheels.glob(f"{stem}*")) for stem in ("app", "bounded-2")):
        lock += '[[packages]]\nname = "{}"\nversion = "{}"\n'.format(*wheel.name.split("-"))
        hashes = f'{{sha256 = "{sha256(wheel)}"}}'
        lock += f'wheels = [{{path = "wheels/{wheel.name}", hashes = {hashes}}}]\n'
    write(wheels.parent / "pylock.toml", lock)
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    monkeypatch.chdir(tmp_path)
    versions = resolve(f"service/{name}").versions
    assert (versions["bounded"], "clashing" in versions, "msgspec" in versions) == (
        "2.0",
        False,
        True,
    )


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def test_the_hash_of_an_address_is_checked(tmp_path):
    wheel = make_wheel(tmp_path, "tariff", "1.0")
    line = f"tariff @ {wheel.as_uri()} --hash=sha256:"
    assert resolve(write(tmp_path / "good.txt", line + sha256(wheel))).versions["tariff"] == "1.0"
    with pytest.raises(ConfigError, match=r"(?s)tariff.*Hash mismatch"):
        resolve(write(tmp_path / "bad.txt", line + "0" * 64))


def test_a_lock_of_many_megabytes_is_read(tmp_path):
    text = f'{LOCK}# {"x" * 20 * 2**20}\n[[packages]]\nname = "six"\nversion = "1"\n'
    file = write(
        tmp_path / "pylock.toml", text + 'sdist = {path = "six-1.tar.gz", hashes = {sha256 = "00"}}'
    )
    assert "six==1" in [package.line for package in gather(file).packages]


def test_a_scripts_inline_metadata_is_read(tmp_path):
    block = '# /// script\r\n# dependencies = [\r\n#   "six<2",\r\n# ]\r\n# ///\r\nimport six\r\n'
    assert "six<2" in [p.line for p in gather(write(tmp_path / "job.py", block)).packages]


@pytest.mark.parametrize(
    ("name", "said"),
    [("pdm.lock", "pdm export"), ("Pipfile.lock", "pipenv"), ("job.py", "no `# /// script`")],
)
def test_another_format_is_refused_by_name(tmp_path, name, said):
    with pytest.raises(ConfigError, match=said):
        gather(write(tmp_path / name, "[metadata]\n"))


def test_an_explicit_conda_list_is_read_for_its_own_platform(tmp_path):
    conda = gather(write(tmp_path / "linux.lock", EXPLICIT.format("linux-64"))).conda
    assert conda.channels == ["https://mirror.invalid/conda-forge"]
    assert 'zlib[version="==1.3.1"' in next(iter(conda.specs))
    with pytest.raises(ConfigError, match="line 3 is not the address of a conda package for linux"):
        gather(write(tmp_path / "mac.lock", EXPLICIT.format("osx-arm64")))


def test_a_pixi_lock_may_hold_its_own_project_which_has_no_hash(tmp_path):
    default = {"channels": [], "packages": {"linux-64": [{"pypi": "."}]}}
    lock = {"version": 7, "platforms": [{"name": "linux-64"}], "environments": {"default": default}}
    text = json.dumps(lock | {"packages": [{"pypi": ".", "name": "mylib"}]})
    (project,) = gather(write(make_project(tmp_path) / "pixi.lock", text)).projects
    assert project.source == str(tmp_path)


def test_condas_mirror_settings_are_followed(tmp_path, monkeypatch):
    settings = "channel_alias: https://all.invalid/\ncustom_channels: {team: https://team.invalid}"
    monkeypatch.setenv("CONDARC", str(write(tmp_path / "condarc", settings)))
    text = "channels: [conda-forge]\ndependencies: [zlib, team::tariff]"
    conda = gather(write(tmp_path / "environment.yml", text)).conda
    assert conda.channels == ["https://all.invalid/conda-forge", "https://team.invalid/team"]
    assert list(conda.specs) == ["zlib", "https://team.invalid/team::tariff"]


def test_a_conda_package_that_pip_has_replaced_is_left_to_pip(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    for name in ("dask-core", "toolz"):
        info = f"lib/site-packages/{name}-1.dist-info/METADATA"
        record = {"name": name, "subdir": "noarch", "files": [info]}
        write(tmp_path / f"conda-meta/{name}.json", json.dumps(record))
    (tmp_path / info).parent.mkdir(parents=True)
    (tmp_path / info).touch()
    conda_sources.add_current(wants := Requirements(), tmp_path, AMD64)
    assert [record["name"] for record in wants.conda.records] == ["toolz"]


def test_an_egg_info_counts_only_if_it_was_installed(tmp_path, site, monkeypatch):
    (info := tmp_path / "project/tariff.egg-info").mkdir(parents=True)
    write(info / "PKG-INFO", "Metadata-Version: 2.1\nName: tariff\nVersion: 1.0\n")
    write(info.parent / "setup.py", "")
    monkeypatch.syspath_prepend(info.parent)
    assert "tariff" not in [package.name for package in installed.packages()]
    write(tmp_path / "site-packages/easy-install.pth", f"{info.parent}\n")
    assert "tariff" in [package.name for package in installed.packages()]


def test_reading_needs_no_credential_helper(monkeypatch, capsys):
    def missing(registry):
        raise DockerException("docker-credential-desktop not installed")

    monkeypatch.setattr(repository, "_stored_login", missing)
    repository.Repository("localhost:1/dask", lambda _: None)._log_in(None, None)
    assert "docker-credential-desktop" in capsys.readouterr().err
    with pytest.raises(DockerException):
        repository.Repository("localhost:1/dask", lambda _: None, to_push=True)._log_in(None, None)
