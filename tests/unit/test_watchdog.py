"""The processes that watch a scheduler and a keeper, each beside a stand-in."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from daskstack.model.codec import dumps
from tests.unit.test_probe import worker_config

# On a shared disk that hangs, renewing the lease and writing to the log never return.
HUNG_DISK = "os.utime = os.write = lambda *_: time.sleep(60)"
CLOCK_STEPS_BACK = "time.time = lambda real=time.time: real() - 3600"
SCHEDULER = """
import os, pathlib, sys, time
from msgspec.structs import replace
from daskstack.model.codec import loads
from daskstack.model.machines import NodeConfig
from daskstack.node.watchdog import Watchdog

config = loads(sys.argv[1], NodeConfig)
template = replace(config.template, role="scheduler")
policy = replace(config.policy, deadline=time.time() + 1.5, start_timeout=None)
{}
Watchdog(replace(config, template=template, policy=policy, lease="lease"), pathlib.Path("scratch"))
time.sleep(60)
"""


@pytest.mark.parametrize("fault", [HUNG_DISK, CLOCK_STEPS_BACK], ids=["hung disk", "clock"])
def test_the_deadline_holds(tmp_path, fault):
    command = [sys.executable, "-c", SCHEDULER.format(fault), dumps(worker_config(1))]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL


FAILING_KEEPER = """
import time
from daskstack.settings import schema
from daskstack.targets.common.keeper.understudy import Understudy

Understudy(schema.validate({"cluster_timeout": "1h"}).policy(created=time.time() - 7200))
"""


def test_a_keeper_that_keeps_dying_is_not_replaced_long_after_the_deadline():
    command = [sys.executable, "-c", FAILING_KEEPER]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as keeper:
        first = keeper.stderr.readline()
        with suppress(ProcessLookupError):
            os.killpg(keeper.pid, signal.SIGKILL)
    assert b"is not replaced: the deadline passed" in first
