import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from daskstack import DaskStackError, versions
from daskstack.backends import backend_for
from daskstack.contracts import Place
from daskstack.lifecycle import state, store

HERE = Path(__file__).parent


def declared(box):
    box.use_plain_pulumi()
    steps = json.loads(box.pulumi("preview", "--json").stdout)["steps"]
    return sorted(step["urn"].split("::", 2)[2].replace(box.name, "NAME") for step in steps)


@pytest.mark.everywhere
def test_no_resource_has_changed_its_type_or_name(box):
    stored = json.loads((HERE / "resources.json").read_text())[box.target.name]
    assert sorted(set(stored) - set(declared(box))) == []


def test_a_saved_cluster_is_left_as_it_is_and_can_be_destroyed(local_box):
    """Its files have placeholders for what belongs to the machine."""
    box, ours = local_box, versions.installed()
    here = {
        "HOME": box.home,
        "PYTHON": sys.executable,
        "SCOPE": backend_for(Place("local")).scope(),
    }
    here |= {f"VERSION OF {name}": ours[name] for name in ("python", "dask", "distributed")}

    def filled(path):
        text = path.read_text()
        for name, value in here.items():
            text = text.replace(f"@{name}@", str(value))
        return text

    shutil.copytree(HERE / "format-1/home", box.home)
    (state,) = box.home.glob("state/.pulumi/stacks/*/*.json")
    state.write_text(filled(state))
    machines = [
        subprocess.Popen(["sleep", "900"], env=box.environment | marks, start_new_session=True)
        for marks in json.loads(filled(HERE / "format-1/processes.json"))
    ]
    steps = json.loads(box.run("preview", "saved", "--json").stdout)["resources"]
    assert [step for step in steps if step["action"] != "same"] == []
    assert len(steps) == 4
    assert "Scheduler at" in box.run("logs", "saved", "scheduler").stdout
    box.run("destroy", "saved", "--yes")
    assert [machine.wait(10) for machine in machines] == [-9] * 3
    assert json.loads(box.run("ls", "--json").stdout) == []


def test_a_new_stack_is_what_the_engine_would_have_made_and_replaces_none(local_box):
    stack = state.Stack("etl", store.Store(None), {})
    file = store.own_stacks() / "etl.json"
    state.create(stack)  # A store's first is the engine's.
    engines = json.loads(file.read_text())
    engines["checkpoint"].pop("latest", None)  # An engine may note its secrets provider there.
    stack.engine().run("stack", "rm", "--yes", "etl")
    state.create(stack)
    assert json.loads(file.read_text()) == engines
    local_box.run("run", "etl", "-c", "environ.A=b", "-c", "n_workers=0", "--", "true")
    state.create(stack)
    with pytest.raises(DaskStackError, match="already exists"):
        state.create(stack)
