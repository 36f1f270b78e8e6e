import sys

import pytest

from daskstack import spec
from daskstack.cli.commands import daskstack
from tests.harness import ROOT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["up", "a", "-c", "idle_timeout=30"], "idle_timeout: '30' has no unit. Write 30s"),
        (["up", "a", "-c", "n_workers"], "KEY=VALUE"),
        (["up", "a", "-f", "missing.yaml"], "Cannot read missing.yaml"),
        (["up", "a", "-c", "n_workers=1", "-c", "n-workers=2"], "given twice"),
        (["up", "a b"], "cannot name a cluster"),
        (["run", "python", "job.py"], "after `--`"),
        (["run", "--", "no-such-program"], "no-such-program is not a command"),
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


def test_the_reference_lists_every_setting_and_command():
    settings = (ROOT / "docs/settings.md").read_text()
    keys = {key for model in spec.TARGETS.values() for key in model.model_fields}
    assert [key for key in keys if f"| `{key}` |" not in settings] == []
    commands = (ROOT / "docs/reference.md").read_text()
    assert [name for name in daskstack.commands if f"| `{name}" not in commands] == []
