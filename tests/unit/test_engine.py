"""Pulumi releases newer than the one installed, by their recorded output and their rules."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from daskstack import ConfigError, DaskStackError
from daskstack.engine import errors, install, plugins, process, state, store
from daskstack.engine.process import Engine
from daskstack.model import events
from daskstack.operations import plain_pulumi, preview
from daskstack.operations.lifecycle.plan import make_plan
from daskstack.providers import base
from tests.harness import ROOT, until

RECORDED = Path(__file__).with_name("recorded")


@pytest.fixture
def stand_in(local_box, monkeypatch):
    """Puts a Python script in the engine's place, and returns an Engine that runs it."""

    def put(script):
        program = local_box.folder / "engine"
        program.write_text(f"#!{sys.executable}\nimport json, os, sys\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(install, "pulumi", lambda: program)
        return Engine(store.Store(None), local_box.folder / "project")

    return put


def test_a_clouds_refusal_is_said_once_and_with_no_traceback(stand_in):
    engine = stand_in(f"print(open({str(RECORDED / 'refusal-3.259.jsonl')!r}).read()); sys.exit(1)")
    with pytest.raises(DaskStackError) as failure:
        engine.deploy("up", "etl", print)
    assert str(failure.value) == (
        "Pulumi failed: instance template (workers): Error creating instance template: googleapi: "
        "Error 403: Permission 'compute.instanceTemplates.create' denied on "
        "'projects/simulated/global/instanceTemplates', forbidden"
    )


def test_what_the_program_printed_is_shown_if_nothing_else_explains_the_failure():
    said = [
        {"severity": "info#err", "message": "debug: one of our own lines\n"},
        {"severity": "info#err", "message": "No module named 'pulumi'\n"},
        {"severity": "error", "message": "an unhandled error occurred: Program exited with 1\n"},
    ]
    assert errors.summarise(said, "") == "No module named 'pulumi'"


def test_a_providers_refusal_of_bad_input_keeps_its_exit_status():
    error = errors.explain("Exception calling: daskstack.errors.ConfigError: Raise it.\n\nmore")
    assert (isinstance(error, ConfigError), error.exit_status, str(error)) == (True, 2, "Raise it.")


def test_no_project_adopts_a_lock_file_in_a_parent_folder(local_box):
    """Since 3.227 the engine looks for one, unless the project names its toolchain."""
    (folder := local_box.folder / "project").mkdir()
    (folder / "Pulumi.yaml").write_text("name: daskstack\nruntime: python\n")  # As released.
    Engine(store.Store(None), folder)
    for project in (folder, ROOT, *(path.parent for path in ROOT.glob("examples/*/Pulumi.yaml"))):
        runtime = yaml.safe_load((project / "Pulumi.yaml").read_text())["runtime"]
        assert runtime["options"]["toolchain"] == "pip"


def test_our_own_state_is_not_compressed_and_a_compressed_one_is_seen(stand_in, monkeypatch):
    monkeypatch.setenv("PULUMI_DIY_BACKEND_ZSTD", "true")
    stand_in("print(json.dumps([{'name': 'etl'}] if 'ls' in sys.argv else {'deployment': {}}))")
    own = store.Store(None)
    assert "PULUMI_DIY_BACKEND_ZSTD" not in own.environment()
    assert "PULUMI_DIY_BACKEND_ZSTD" in store.Store("s3://theirs").environment()
    store.own_stacks().mkdir(parents=True)
    (store.own_stacks() / "etl.json.zst").write_bytes(b"\x28\xb5\x2f\xfd")
    assert state.names(own) == ["etl"]
    assert state.find("etl", secrets=False).name == "etl"


def test_pulumi_stack_in_the_shell_redirects_no_command(stand_in, monkeypatch):
    monkeypatch.setenv("PULUMI_STACK", "production")
    engine = stand_in("")
    assert "PULUMI_STACK" not in engine.environment
    monkeypatch.setattr(plain_pulumi, "project_of", lambda name: engine)
    monkeypatch.chdir(engine.folder)
    monkeypatch.setattr("os.execve", lambda program, arguments, environment: sys.exit(environment))
    with pytest.raises(SystemExit) as replaced:
        plain_pulumi.execute("etl", ["destroy"])
    assert replaced.value.code["PULUMI_STACK"] == "etl"


def test_a_preview_leaves_no_log_under_a_known_passphrase(stand_in, local_box):
    """Since 3.249 the engine keeps each command's properties, encrypted with the passphrase."""
    seen = local_box.folder / "passphrases"
    stand_in(
        f"print(os.environ['PULUMI_CONFIG_PASSPHRASE'], file=open({str(seen)!r}, 'a')); print({{}})"
    )
    for _ in range(2):
        preview.steps("etl", make_plan(None, []))
    assert len(used := set(seen.read_text().split())) == 2
    assert min(map(len, used)) > 30


def test_plain_pulumi_leaves_the_config_of_a_running_up_alone(stand_in, local_box):
    saved = ROOT / "tests/stored/format-1/home/state/.pulumi/stacks/daskstack/saved.json"
    store.own_stacks().mkdir(parents=True)
    (store.own_stacks() / "saved.json").write_bytes(saved.read_bytes())
    deployment = json.loads(saved.read_text())["checkpoint"]["latest"]
    deployment["resources"] = [r for r in deployment["resources"] if "Settings" not in r["type"]]
    stand_in(f"print({json.dumps({'deployment': deployment})!r})")
    with store.exclusive("saved"):
        config = plain_pulumi.project_of("saved").folder / "Pulumi.saved.yaml"
        assert not config.exists()
    plain_pulumi.project_of("saved")
    assert config.exists()


def test_threads_on_a_new_home_agree_on_one_passphrase(tmp_path, monkeypatch):
    def passphrase(_):
        return Path(store.Store(None).environment()["PULUMI_CONFIG_PASSPHRASE_FILE"]).read_text()

    with ThreadPoolExecutor(8) as threads:
        for round in range(200):
            monkeypatch.setenv("DASKSTACK_HOME", str(tmp_path / str(round)))
            assert len(set(threads.map(passphrase, range(8)))) == 1


def test_a_clouds_error_that_starts_like_our_progress_is_still_an_error(stand_in):
    said = {"severity": "error", "message": "waiting for EC2 Instance: it was terminated"}
    engine = stand_in(f"print(json.dumps(dict(diagnosticEvent={said!r}))); sys.exit(1)")
    with pytest.raises(DaskStackError, match="it was terminated"):
        engine.deploy("up", "etl", lambda detail: None)


def test_a_provider_that_waits_keeps_the_engine_talking(monkeypatch, capsys):
    assert base.REMINDER_SECONDS * 10 < process.SILENCE_SECONDS
    monkeypatch.setattr(base, "REMINDER_SECONDS", 0.01)
    with base.waiting_for("the scheduler to start"):
        until(lambda: f"{events.WAITING}the scheduler to start" in capsys.readouterr().out, 10)


@pytest.mark.parametrize(
    ("target", "fetched", "switch"),
    [
        ("gcp", ["gcp"], "PULUMI_OPTION_SKIP_PLUGIN_PRE_INSTALL"),
        ("local", [], "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"),
    ],
)
def test_only_the_targets_own_plugin_is_fetched(stand_in, monkeypatch, target, fetched, switch):
    asked = []
    monkeypatch.delenv(switch, raising=False)
    monkeypatch.setattr(plugins, "require", lambda name, _: asked.append(name))
    (engine := stand_in("")).configure("etl", {"target": target}, {})
    assert (asked, engine.environment[switch]) == (fetched, "true")
