import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.harness import QUIET_DASK
from tests.harness.box import Box
from tests.harness.every_target import TARGETS

REPEATS = 5


@contextmanager
def box_on(target):
    with tempfile.TemporaryDirectory() as folder:
        box = Box(Path(folder), TARGETS.get(target, target))
        for name in QUIET_DASK:  # Dask as users have it.
            del box.environment[name]
        try:
            with mock.patch.dict(os.environ, box.environment | {"TMPDIR": folder}, clear=True):
                yield box
        finally:
            box.close()


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(trials, repeats=REPEATS):
    """Each trial returns its seconds. They take turns, so that drift hits all alike."""
    rounds = [[trial() for trial in trials] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row(measure, value, baseline, reach, unit="s"):
    cells = [measure, f"{value:.3g} {unit}", f"{baseline:.3g} {unit}", f"{value / baseline:.2f}"]
    print("|", " | ".join([*cells, reach]), "|", flush=True)
