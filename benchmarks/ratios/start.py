"""Starting on the simulated clouds, with modelled delays, beside the first release."""

import json
import sys
import time
from contextlib import contextmanager
from functools import partial

from benchmarks.ratios.measuring import box_on, medians, row
from tests.harness.clouds import Simulated, warm_package_cache
from tests.simulation import delays
from tests.stored.released import Released

SHARE = "-cshare=network,identity"


@contextmanager
def new_account(target):
    """Yield a box with no repository and no image, and the flags of its first build."""
    with box_on(target) as box, target.cloud.empty_registry() as empty:
        yield box, [f"-ctarget={target.name}", f"-cbase_image={empty.base}", "-crequirements=cpu"]
        target.cloud.delays = None
        stacks = json.loads(box.run("ls", "--json").stdout)
        for stack in sorted(stacks, key=lambda stack: stack["name"] != box.name):
            box.run("destroy", stack["name"], "--yes")


def build(target, is_release):
    """The engine gets the image too, so that a machine's pull takes only its modelled time."""
    with new_account(target) as (box, flags):
        command = Released(box).run if is_release else box.run
        began = time.perf_counter()
        image = command("image", "build", *flags).stdout.strip()
        seconds = time.perf_counter() - began
        target.cloud.registry.pull(image)
    return seconds


def up(box, *flags, command=None):
    box.target.cloud.slow_down()
    began = time.perf_counter()
    told = (command or box.run)("up", box.name, "--yes", *flags).stderr
    print(told[told.find("The start took") :].partition("\nCluster")[0], file=sys.stderr)
    return time.perf_counter() - began


def first_and_later(target):
    """Return the times of a first `up`, of a later one that shares, and of one machine's start."""
    cloud = target.cloud
    with new_account(target) as (box, flags):
        first = up(box, *flags)
        image = box.run("pulumi", box.name, "--", "stack", "output", "image").stdout.strip()
        cloud.delays = None
        box.destroy()
        box.run("share", flags[0], SHARE)
        later = up(box, *flags, SHARE)
        pull = delays.pull_seconds(cloud.registry.layer_sizes(image))
    return first, later, delays.SLOW_CALLS["ec2:RunInstances"] + delays.BOOT_SECONDS + pull


def on_cloud(name):
    warm_package_cache({"target": name, "requirements": "cpu"})
    target = Simulated(name, prepared=False)
    target.startup = 600
    builds = medians([partial(build, target, is_release) for is_release in (False, True)], 1)
    row(f"First image build and push to simulated {name} / the first release", *builds, "0.5")
    with new_account(target) as (box, flags):
        released = up(box, *flags, command=Released(box).run)
        target.cloud.delays = None
        box.destroy()
        target.cloud.violations.clear()  # That release breaks a rule of GCP's in minute 59.
    first, later, machine = first_and_later(target)
    row(f"First `up` on simulated {name} / the first release", first, released, "0.7")
    row(f"A later `up` that shares, on {name} / one machine's start", later, machine, "1.4")


def aws():
    on_cloud("aws")


def gcp():
    on_cloud("gcp")
