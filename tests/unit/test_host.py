"""What a user's own computer may do to us: its clock, its name, its variables and its psutil."""

import json
import os
import socket
import subprocess
import time

import psutil
import pytest

from daskstack.dask_hooks.transfer import Transfers
from daskstack.engine import errors, locks, plugins
from daskstack.engine.store import BusyError, Store, withheld_variables
from daskstack.system import clock, processes


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DASKSTACK_HOME", str(tmp_path / "home"))


def test_a_clock_that_steps_back_gives_no_time_back(monkeypatch):
    before, real = clock.now(), time.time
    monkeypatch.setattr(time, "time", lambda: real() - 60)
    assert before <= clock.now() < before + 30


def test_a_dead_engines_lock_is_ours_under_any_name_that_this_computer_has_had(monkeypatch):
    lock = f"created by ann@{socket.gethostname()} (pid {os.getpid()}) at 2020-01-01T00:00:00Z"
    with monkeypatch.context() as moved:
        moved.setattr(socket, "gethostname", lambda: "in-a-cafe")
        with pytest.raises(BusyError):
            locks.is_stale(lock, "etl")
    locks.note_this_host()
    monkeypatch.setattr(socket, "gethostname", lambda: "in-a-cafe")
    assert locks.is_stale(lock, "etl")


def test_the_engine_inherits_where_things_are_and_not_what_its_commands_do(monkeypatch):
    steering = ["OPTION_EXCLUDE", "ENABLE_STREAMING_JSON_PREVIEW", "OPTION_PREVIEW_ONLY", "STACK"]
    locating = ["HOME", "ACCESS_TOKEN", "PLUGIN_DOWNLOAD_URL_OVERRIDES", "CONFIG_PASSPHRASE"]
    for name in steering + locating:
        monkeypatch.setenv(f"PULUMI_{name}", "set")
    inherited = Store("s3://state").environment()
    assert [name for name in steering + locating if f"PULUMI_{name}" in inherited] == locating
    assert all(f"PULUMI_{name}" in withheld_variables() for name in steering)


def test_a_plugin_that_cannot_be_downloaded_names_the_way_to_a_mirror(
    tmp_path, monkeypatch, capsys
):
    def blocked(*arguments):
        raise errors.EngineError(json.dumps(arguments))

    monkeypatch.setenv("PULUMI_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.EngineError, match=r'(?s)"resource", "gcp", "\d.*URL_OVERRIDES'):
        plugins.require("gcp", blocked)
    assert "Downloading Pulumi's gcp plugin" in capsys.readouterr().err


def test_a_refusal_is_not_followed_by_the_engines_own_farewell():
    said = ["The quota is used up", "Resource monitor has terminated, shutting down"]
    assert errors.summarise([{"severity": "error", "message": x} for x in said], "") == said[0]


def test_a_process_that_ends_while_a_mac_reads_it_is_passed_over(monkeypatch):
    def vanish(self):
        raise SystemError

    monkeypatch.setattr(psutil.Process, "environ", vanish)
    assert list(processes.labelled()) == []


def test_a_value_that_met_a_full_gpu_is_offered_again():
    class Full(dict):
        def __getitem__(self, key):
            raise MemoryError

    given = Transfers(type("Worker", (), {"data": Full()})).give(["x"], [10], 100)
    assert (given["errors"], given["too_large"]) == ([], [(0, 10)])


def test_a_child_that_a_mac_cannot_read_yet_is_left_running(monkeypatch):
    def deny(self):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "MACOS", True)
    monkeypatch.setattr(psutil.Process, "environ", deny)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        processes.require_readable(child)
    assert child.returncode == 0
