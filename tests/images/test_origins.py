"""A package comes from where its project says, even if the default index has that name too."""

import subprocess
import zipfile
from platform import python_version
from unittest import mock

import pytest
from uv import find_uv_bin

from daskstack import ConfigError
from daskstack.images.resolve import notebooks, origins
from tests.images.conftest import make_project, make_wheel
from tests.images.test_build import private_index
from tests.images.test_lock import resolve, write

pytestmark = pytest.mark.usefixtures("own_cache")
NEEDS_SIX = '[project]\nname = "app"\nversion = "1"\ndependencies = ["six"]\n'
UV_INDEX = (
    '[tool.uv.sources]\nsix = {{index = "team"}}\n'
    '[[tool.uv.index]]\nname = "team"\nurl = "{}"\nexplicit = true\n'
)
POETRY_INDEX = (
    '[tool.poetry.dependencies]\nsix = {{source = "team"}}\n'
    '[[tool.poetry.source]]\nname = "team"\nurl = "{}"\npriority = "explicit"\n'
)


def own_six(folder):
    file = make_project(folder) / "pyproject.toml"
    file.write_text(file.read_text().replace("mylib", "six"))
    (folder / "mylib").rename(folder / "six")


@pytest.mark.parametrize(
    "source",
    [
        '[tool.uv.sources]\nSix = {path = "libs/six", editable = true}',
        '[tool.uv]\nworkspace.members = [".", "libs/*"]\nsources.six = {workspace = true}',
        '[tool.poetry.dependencies]\nsix = {path = "libs/six"}',
    ],
)
def test_a_local_source_wins(tmp_path, source):
    own_six(tmp_path / "libs/six")
    assert resolve(write(tmp_path / "pyproject.toml", NEEDS_SIX + source)).versions["six"] == "1.0"


def project_in_git(tmp_path):
    """Return a requirements file that names a project with a `six` of its own."""
    own_six((repository := tmp_path / "repository") / "six")
    with (make_project(repository, requires=["six"]) / "pyproject.toml").open("a") as file:
        file.write('[tool.uv.sources]\nsix = {path = "six"}\n')
    for command in (["init"], ["add", "."], ["commit", "-m", "First"]):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
        subprocess.run(["git", *identity, *command], cwd=repository, check=True)
    return write(tmp_path / "r.txt", f"git+{repository.as_uri()}")


def test_the_sources_of_a_project_in_git_are_followed_also_after_a_broken_copy(tmp_path):
    def break_off(arguments, folder):
        (folder / "README").touch()
        raise KeyboardInterrupt

    file = project_in_git(tmp_path)
    with mock.patch.object(origins, "_git", break_off), pytest.raises(KeyboardInterrupt):
        resolve(file)
    assert list((tmp_path / "cache/git").iterdir()) == []
    assert resolve(file).versions["six"] == "1.0"


def test_several_sources_are_refused_only_for_a_name_that_is_needed(tmp_path):
    table = '[tool.uv.sources]\n{} = [{{path = "a", extra = "a"}}, {{path = "b", extra = "b"}}]'
    assert (
        "six"
        in resolve(write(tmp_path / "pyproject.toml", NEEDS_SIX + table.format("torch"))).versions
    )
    with pytest.raises(ConfigError, match="several sources"):
        resolve(write(tmp_path / "pyproject.toml", NEEDS_SIX + table.format("six")))


@pytest.mark.parametrize("table", [UV_INDEX, POETRY_INDEX], ids=["uv", "poetry"])
def test_an_explicit_index_supplies_its_packages_and_no_others(tmp_path, table):
    make_wheel(tmp_path / "index/six", "six", "0.1")
    make_wheel(tmp_path / "index/toolz", "toolz", "99.0")
    with private_index(tmp_path / "index") as index:
        locked = resolve(write(tmp_path / "pyproject.toml", NEEDS_SIX + table.format(index)))
        assert (locked.versions["six"], locked.versions["toolz"] == "99.0") == ("0.1", False)
        assert "hunter2" not in locked.path.read_text()
        locked.install(tmp_path / "site")
    assert (tmp_path / "site/six.py").read_text() == "VERSION = '0.1'\n"


def test_an_index_that_is_down_is_not_replaced_by_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    file = write(tmp_path / "nodes.toml", NEEDS_SIX + UV_INDEX.format("http://127.0.0.1:9"))
    with pytest.raises(ConfigError, match=r"127\.0\.0\.1:9"):
        resolve(file)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('{index = "x"}', "index x, which that file lacks"),
        ("{workspace = true}", "no member"),
        ("7", "Mend"),
    ],
)
def test_a_source_that_leads_nowhere_is_refused(tmp_path, source, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve(write(tmp_path / "pyproject.toml", f"{NEEDS_SIX}[tool.uv.sources]\nsix = {source}"))


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_lock_file_gives_its_versions_and_sources(tmp_path, name):
    own_six(tmp_path / "libs/six")
    project = NEEDS_SIX.replace(
        '"six"', '"six", "idna==3.7", "appnope; sys_platform == \'darwin\'"'
    )
    project += '[dependency-groups]\ndev = ["iniconfig"]\n'
    write(tmp_path / "pyproject.toml", project + '[tool.uv.sources]\nsix = {path = "libs/six"}')
    export = [find_uv_bin(), "export", "--quiet", "--no-dev", "-o", "pylock.toml"]
    subprocess.run(export, cwd=tmp_path, check=True)
    found = resolve(tmp_path / name).versions
    assert (found["six"], found["idna"]) == ("1.0", "3.7")
    assert not {"appnope", "iniconfig"} & found.keys()


def test_a_package_may_need_a_patch_release_of_python(tmp_path):
    wheel = make_wheel(tmp_path / "wheels", "picky", "1.0")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["picky-1.0.dist-info/METADATA"] += f"Requires-Python: >={python_version()}\n".encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    assert resolve(write(tmp_path / "r.txt", "-f wheels\npicky")).versions["picky"] == "1.0"


def test_what_only_a_notebook_server_needs_is_left_out(site):
    site("jupyterlab", "4.0", requires=["daskstack-mistune", "tornado", "requests"])
    site("daskstack_mistune", "1.0")
    locked = resolve()
    assert locked.left_out["daskstack-mistune"] == notebooks.REASON
    assert {"tornado", "requests"} <= locked.versions.keys()
