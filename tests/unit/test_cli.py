import re
import shutil
import sys
from types import SimpleNamespace

import pytest

from daskstack.cli import output
from daskstack.cli.commands import daskstack
from daskstack.operations.lifecycle import inputs
from daskstack.settings import schema
from tests.harness import ROOT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up", "a", "-c", "idle_timeout=30"], "idle_timeout: '30' has no unit. Write 30s"),
        (["up", "a", "-c", "n_workers"], "KEY=VALUE"),
        (["up", "a", "-f", "missing.yaml"], "Cannot read missing.yaml"),
        (["up", "a", "-c", "n_workers=1", "-c", "n-workers=2"], "given twice"),
        (["up", "a b"], "cannot name a cluster"),
        (["up", "a", "--n-workers", "2"], "Write -c n_workers=VALUE"),
        (["run", "--target=docker", "--", "true"], "Write -c target=VALUE"),
        (["status", "a", "--n-workers", "2"], "No such option"),
        (["run", "python", "job.py"], "after `--`"),
        (["run", "--", "no-such-program"], "no-such-program is not a command"),
        (["submit", "--", "python", "-u", "missing.py"], "There is no missing.py"),
        (["status", "absent"], "no cluster named absent"),
        (["image", "build", "--push"], "registry="),
    ],
)
def test_bad_input_exits_2_and_creates_nothing(local_box, arguments, message):
    assert message in local_box.run(*arguments, status=2).stderr
    assert not list(local_box.home.glob("state/.pulumi/stacks/*/*"))


def test_a_missing_docker_engine_is_one_line(local_box):
    nowhere = f"unix://{local_box.folder}/none.sock"
    failure = local_box.run("up", "a", "-c", "target=docker", status=1, DOCKER_HOST=nowhere).stderr
    assert failure.startswith("error: No Docker engine answers at")
    assert failure.count("\n") == 1


def test_help_imports_nothing_heavy(local_box):
    script = (
        "import sys, daskstack.cli; print(*{'distributed', 'pulumi', 'pydantic'} & {*sys.modules})"
    )
    assert local_box.run("-c", script, program=sys.executable).stdout == "\n"


def test_the_shell_completes_clusters_settings_and_files(local_box):
    def offers(line):
        shell = {"COMP_WORDS": f"daskstack {line}", "COMP_CWORD": str(line.count(" ") + 1)}
        return local_box.run(_DASKSTACK_COMPLETE="bash_complete", **shell).stdout.split()

    assert offers("status ") == []
    assert not list(local_box.home.glob("state"))
    (stacks := local_box.home / "state/.pulumi/stacks/daskstack").mkdir(parents=True)
    local_box.home.chmod(0o700)
    for name in ("etl.json", "etl.json.bak", "gpu.json"):
        (stacks / name).touch()
    try:
        assert offers("status ") == ["plain,etl", "plain,gpu"]
        assert offers("run g") == ["plain,gpu"]
    finally:
        shutil.rmtree(stacks)
    assert offers("up etl -c n-wor") == ["plain,n_workers=", "plain,n_workers=VALUE"]
    assert offers("up etl -f gp") == ["file,gp"]


def test_each_example_in_the_help_is_a_valid_command():
    shown = "".join(command.epilog or "" for command in (daskstack, *daskstack.commands.values()))
    examples = re.findall(r"daskstack (\w+) (.+?)(?=\n|\x08|$)", shown)
    assert {"up", "run", "logs"} <= dict(examples).keys()
    for name, arguments in examples:
        parsed = daskstack.commands[name].make_context(name, arguments.split()).params
        schema.validate(schema.merge(*inputs.layers(None, parsed.get("pairs", ()))))


@pytest.mark.parametrize(
    ("state", "deadline", "left"),
    [
        ("running", "1970-01-01T02:00:59Z", "1h30m"),
        ("running", "1970-01-01T00:30:20Z", "20s"),
        ("unreachable", "1970-01-01T00:00:00Z", "0s"),
        ("ended", "1970-01-01T02:00:00Z", "-"),
        ("running", None, "-"),
    ],
)
def test_ls_shows_the_time_left(monkeypatch, state, deadline, left):
    monkeypatch.setattr(output, "time", SimpleNamespace(time=lambda: 1800))
    row = {"name": "etl", "target": "local", "state": state, "deadline": deadline, "cost": None}
    assert output.clusters([row | {"workers": 2}]).split()[-2:] == [left, "2"]


def test_the_reference_is_what_the_code_says(local_box):
    local_box.run(ROOT / "scripts/reference", "--check", program=sys.executable)


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            titles = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in slugs, (page, anchor)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}


@pytest.mark.parametrize("name", ["peaks.py", "gpu.yaml"])
def test_the_worked_example_shows_its_files_as_they_are(name):
    text = (ROOT / "examples/recordings" / name).read_text()
    assert f"\n{text}```" in (ROOT / "docs/gpu-job.md").read_text()
