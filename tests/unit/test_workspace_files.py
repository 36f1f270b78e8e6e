"""Which of the user's files travel, and why the others do not."""

import importlib
import os
import random
import subprocess
import sys
import zlib

import pytest

from daskstack.errors import ConfigError
from daskstack.model.workspace import Withheld
from daskstack.workspace.client.files import Collection, Rules
from daskstack.workspace.client.loaded import Loaded


@pytest.fixture
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "my project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def write(folder, *names, text=""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(*arguments):
    subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True)


def files(*listed, path=(".",)):
    found = Collection(Rules(listed), path).workspace.files
    return {os.path.relpath(name): file.withheld for name, file in found.items()}


def sent(*listed, **options):
    return {name for name, withheld in files(*listed, **options).items() if not withheld}


def test_only_modules_and_their_own_data_are_sent_unasked(here):
    code = {"job.py", "pkg/__init__.py", "pkg/io.py", "pkg/tables/a.json", "plain/tool.py"}
    write(here, *code, ".env", "pkg/.env", "data.csv", "plain/data.csv", "not-a-name/a.py")
    write(here, "env/pyvenv.cfg", "env/a.py", "other/pyproject.toml", "other/a.py", "rates.json")
    write(here, "rates.py", text="open(Path(__file__).with_name('rates.json'))")
    write(here, "reader.py", text="open('data.csv')")
    assert sent() == code | {"rates.py", "rates.json", "reader.py"}
    assert files()["data.csv"] == files()["other"] == Withheld.DATA
    assert ".env" not in files()


def test_listed_paths_keep_their_places_and_may_be_ignored_themselves(here):
    write(here, "conf/a.yaml", "conf/.secret", "conf/deep/er/b.yaml", ".env", "../lib/__init__.py")
    write(here, "../train/data.csv", "../test/data.csv")
    write(here, ".gitignore", text="conf/\n.env\n")
    listed = ".env", "../train/data.csv", "../test/data.csv"
    inner = "conf/a.yaml", "conf/deep/er/b.yaml", "../lib/__init__.py"
    assert sent("conf", "../lib", *listed) == {*listed, *inner}
    assert "lib" in Collection(Rules(("../lib",)), []).workspace.modules
    with pytest.raises(ConfigError, match=r"upload lists cnof, and there is no .*/cnof"):
        sent("cnof")


def test_git_itself_says_what_is_ignored(here):
    write(here, "keys.py", "conf/a.yaml", "conf/creds.json", "lib/tracked.py", "pkg/_version.py")
    write(here, "../ignore", text="creds.json")
    git("init")
    git("add", "lib")
    git("config", "core.excludesFile", here.parent / "ignore")
    write(here, ".git/info/exclude", text="keys.py\nlib/\n_version.py")
    assert sent("conf") == {"conf/a.yaml", "lib/tracked.py", "pkg/_version.py"}
    assert files()["keys.py"] == Withheld.IGNORED


def test_escaped_brackets_and_character_classes_are_ignored_as_in_git(here):
    write(here, "job.py", "conf/[old].yaml", "conf/run1.yaml", "conf/runs.yaml")
    write(here, ".gitignore", text="\\[old\\].yaml\nrun[[:digit:]].yaml")
    assert sent("conf") == {"job.py", "conf/runs.yaml"}


def test_a_repository_of_dotfiles_above_the_project_is_not_its_own(here):
    git("init", here.parent)
    write(here, "../.gitignore", text="*")
    write(here, "job.py", "keys.py")
    write(here, ".gitignore", text="keys.py")
    assert sent() == {"job.py"}


def test_without_git_nothing_that_it_might_ignore_is_sent(here, monkeypatch):
    write(here, "job.py", ".gitignore")
    monkeypatch.setenv("PATH", "")
    assert files()["job.py"] == Withheld.NO_GIT


@pytest.mark.parametrize("seed", range(8))
def test_with_no_repository_the_same_is_left_out_as_with_one(here, seed):
    chance, names = random.Random(seed), ["a", "b", "built"]
    folders = ["", *(f"{a}/" for a in names), *(f"{a}/{b}/" for a in names for b in names)]
    write(here, *(f"{folder}{name}_.py" for folder in folders for name in names))
    forms = ["{}", "{}/", "/{}", "{}_.py", "!{}_.py", "!{}/", "**/b/{}_.py", "{}*", "{}/**", "!*/"]
    for folder in chance.sample(folders[:5], 3):
        lines = [chance.choice(forms).format(chance.choice(names)) for _ in range(3)]
        write(here, f"{folder}.gitignore", text=chance.choice(["\n", "\r\n"]).join(lines))
    without = sent()
    git("init")
    listing = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore", "*.py"]
    assert without == sent() == set(subprocess.check_output(listing, text=True).split())


def test_folders_that_link_to_each_other_are_read_once(here):
    names = [f"d{number}" for number in range(9)]
    write(here, *(f"{name}/m.py" for name in names))
    for one in names:
        for other in names:
            (here / one / other).symlink_to(here / other)
    (here / "gone.py").symlink_to(here / "nowhere")
    assert {f"{name}/m.py" for name in names} <= sent()
    assert len(sent()) <= len(names) ** 2


def test_what_is_too_large_is_named(here):
    write(here, "pkg/__init__.py", "pkg/small.bin", "data/small.bin")
    for name in "pkg/big.bin", "data/big.bin":
        with (here / name).open("wb") as file:
            file.truncate(60 * 10**6)
    assert files()["pkg/big.bin"] == Withheld.TOO_LARGE
    assert "pkg/small.bin" in sent()
    with pytest.raises(ConfigError, match=r"60 MB, and the limit is 50 MB.*\n  60.0 MB .*big.bin"):
        sent("data")


@pytest.fixture
def rates(here, monkeypatch):
    write(here, "rates.py", text="N = 1\ndef f(x): return x + 1")
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("rates")
    del sys.modules["rates"]


def source_of_rates(here, loaded):
    loaded.refresh()
    found = Collection(Rules(()), ["."], loaded)
    file = found.workspace.files[str(here / "rates.py")]
    return file.withheld or zlib.decompress(found.contents[file.digest]).decode()


def test_a_loaded_module_is_sent_as_it_was_until_it_is_reloaded(here, rates):
    before = source_of_rates(here, loaded := Loaded())
    write(here, "rates.py", text="N = 2")
    assert source_of_rates(here, loaded) == before
    importlib.reload(rates)
    assert source_of_rates(here, loaded) == "N = 2"


@pytest.mark.parametrize("edit", ["N = 2\ndef f(x): return x + 1", "N = 1\ndef f(x): return x - 1"])
def test_a_module_that_was_edited_before_we_saw_it_is_not_sent(here, rates, edit):
    write(here, "rates.py", text=edit)
    assert source_of_rates(here, Loaded()) == Withheld.EDITED
