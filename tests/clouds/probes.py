"""Finds out whether a declared cluster would work, with no machine booted.

The product's own node code makes its calls as each machine, and the simulated cloud judges them.
"""

import json
import os
from contextlib import contextmanager
from unittest import mock

from daskstack.model import labels, targets
from daskstack.model.cluster import Identity
from daskstack.model.codec import loads
from daskstack.model.machines import Group
from daskstack.targets.common.protocol import backend_of
from tests.harness import until

DAY = 86400


def declare(box, **settings):
    """Create a cluster with plain Pulumi, which does not wait for its machines."""
    box.use_plain_pulumi(**settings)
    box.pulumi("up", "--yes", "--skip-preview")
    box.target.cloud.await_tick()
    if box.target.name != "fargate":
        return Declared(box)
    (cluster := DeclaredTasks(box)).settle()
    return cluster


class Declared:
    def __init__(self, box):
        self.box, self.cloud, self.target = box, box.target.cloud, targets.get(box.target.name)
        (stored,) = box.folder.glob("backend/.pulumi/stacks/*/*.json")
        resources = json.loads(stored.read_text())["checkpoint"]["latest"]["resources"]
        (record,) = (each for each in resources if each["type"].endswith(":Identity"))
        self.identity = loads(record["outputs"]["identity"], Identity)

    def machines(self, role):
        return [m for m in list(self.cloud.machines.values()) if role in m.secret]

    @property
    def scheduler(self):
        (machine,) = self.machines("scheduler")
        return machine

    @contextmanager
    def inside(self, machine):
        """Make this process's calls to the cloud as that machine's agent would."""
        ours = {k: v for k, v in self.box.environment.items() if not k.startswith("AWS_")}
        theirs = machine.node_environment() | {"REQUESTS_CA_BUNDLE": ours["REQUESTS_CA_BUNDLE"]}
        nowhere = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], "/dev/null")
        self.cloud.guest = machine
        try:
            with (
                mock.patch.dict(os.environ, ours | theirs | nowhere, clear=True),
                mock.patch(f"{_GOOGLE}._GCE_METADATA_HOST", self.cloud.inner_address),
            ):
                yield self.target.load(self.target.instance)(self.identity.place)
        finally:
            self.cloud.guest = None

    def log(self, machine):
        name = f"worker-{machine.id}" if self.cloud.name == "aws" else machine.host_name[-11:]
        return b"".join(backend_of(self.identity).log(self.identity, name)).decode()

    def pool(self, *group):
        return self.target.load(self.target.pool)(self.identity, Group(*group))

    def resize(self, size, *group):
        with self.inside(self.scheduler):
            machines = (pool := self.pool(*group)).listing().machines
            pool.resize(size, machines[size:])
        self.cloud.await_tick()

    def grow(self, size):
        """Go round as the scheduler's agent does, until the machines are there."""
        with self.inside(self.scheduler):
            pool = self.pool()

            def has_grown():
                pool.listing()
                pool.resize(size, [])
                return len(self.machines("worker")) == size

            until(has_grown, timeout=60)

    def listing(self, *group):
        with self.inside(self.scheduler):
            return self.pool(*group).listing()

    def check_that_nodes_can_start(self):
        image = self.box.target.settings()["image"]
        for machine in list(self.cloud.machines.values()):
            assert machine.could_boot(image), self.cloud.violations
            with self.inside(machine) as instance:
                assert self.identity.cluster_id.encode() in instance.secret(machine.secret)
        with self.inside(self.scheduler) as instance:
            assert abs(instance.started(self.identity) - self.scheduler.born) < 2

    def check_the_firewall(self, client_ports=(8786, 8787)):
        cloud, scheduler, (worker, other) = self.cloud, self.scheduler, self.machines("worker")
        if cloud.name == "gcp":  # The user's own rules must open nothing of the cluster's.
            remove = cloud.add_strangers_firewall(scheduler.id, "strangers", allowing=True)
            assert not cloud.admits("198.51.100.9", worker, 40000)
            remove()
        for port in (22, 443, 8786, 8787, 40000):
            assert cloud.admits(cloud.user_address, scheduler, port) == (port in client_ports), port
            assert cloud.admits(worker, scheduler, port) == (port in (8786, 8787)), port
            assert not cloud.admits("198.51.100.9", scheduler, port)
            assert not cloud.admits(cloud.user_address, worker, port)
        assert cloud.admits(scheduler, worker, 40000)
        assert cloud.admits(other, worker, 40000)

    def check_that_nodes_can_leave(self):
        self.resize(3)
        self.resize(2)
        assert len(self.machines("worker")) == 2
        if self.cloud.name == "aws":
            with self.inside(self.scheduler):  # A pool that has long been short asks why.
                (pool := self.pool())._last_full = 0
                pool._failed_launch()
                pool.listing()
                pool._zone = None  # As when its zone is full, and the group must choose another.
                pool.resize(3, [])
            self.cloud.await_tick()
            assert len(self.machines("worker")) == 3
            self.resize(2)
            with self.inside(worker := self.machines("worker")[0]) as instance:
                instance.retire(self.identity, f"worker-{worker.id}")
            self.cloud.await_tick()
            assert len(self.machines("worker")) == 1
        else:  # The deletion itself is left to the deadline.
            scheduler = self.scheduler
            assert self.cloud.allows(scheduler.email, "compute.instances.delete", scheduler.path)
            other = f"{scheduler.path.rpartition('/')[0]}/strangers"
            assert not self.cloud.allows(scheduler.email, "compute.instances.delete", other)

    def check_what_each_end_leaves(self):
        """Look before `destroy`, which would hide a disk that outlives its machine."""
        for end in (lambda m: m.powered_off(), lambda m: self.cloud.delete_by_hand(m.id)):
            self.grow(2)
            end(self.machines("worker")[0])
            with self.inside(self.scheduler):
                machines = (pool := self.pool()).listing().machines
                pool.resize(1, [machine for machine in machines if machine.state == "exited"])
            self.cloud.await_tick()
            assert len(self._disks()) == len(self.cloud.machines) == 2

    def _disks(self):
        return [thing for thing in self.box.leftovers() if thing.startswith(("volume", "disks"))]

    def check_the_deadline(self, seconds):
        self.box.target.hasten(seconds - 600)
        assert self.machines("scheduler") and self.machines("worker")
        self.box.target.hasten(seconds + 600)
        self.cloud.await_tick()
        until(lambda: not self.cloud.machines, timeout=5)
        assert not [thing for thing in self.box.leftovers() if thing.startswith("secret")]
        assert self._disks() == []

    def check_the_records(self):
        """The scheduler writes them, and the user reads them."""
        with self.inside(self.scheduler):
            name = labels.bucket(self.identity.cluster_id)
            store = self.target.load(self.target.store)(self.identity.place, name)
            assert store.get("absent") is None
            for key, content in ("kept", b"first"), ("kept", b"\xff\0"), ("dropped", b""):
                store.put(key, content)
            store.delete("dropped")
        theirs = backend_of(self.identity).store(self.identity)
        assert (theirs.keys(), theirs.get("kept")) == (["kept"], b"\xff\0")


class DeclaredTasks(Declared):
    """A cluster on Fargate, whose services take a moment to react."""

    def resize(self, size, *group):
        others = len(self.machines("worker")) - len(self.listing(*group).machines)
        super().resize(size, *group)
        self.settle()
        assert len(self.machines("worker")) == others + size

    def settle(self):
        services = self.cloud.ecs.services.values()
        until(lambda: all(service.has_reacted for service in services), timeout=30)
        self.cloud.await_tick()

    def protect(self, *workers):
        for worker in workers:
            with self.inside(worker) as instance:
                instance._protect()

    def check_what_each_end_leaves(self):
        """A task has no disk of its own."""

    def check_that_nodes_can_leave(self):
        """A lower count alone takes a task that holds no data. ECS would prefer the oldest."""
        self.protect(*(holders := self.machines("worker")))
        self.resize(3)
        with self.inside(self.scheduler):
            (pool := self.pool()).listing()
            pool.resize(1, [])
        self.settle()
        assert self.machines("worker") == holders
        self.resize(2)
        self.resize(1)
        self.resize(2)
        with self.inside(worker := self.machines("worker")[0]) as instance:
            instance.retire(self.identity, f"worker-{worker.id}")
        self.settle()
        assert len(self.machines("worker")) == 1
        self.protect(*self.machines("worker"))


_GOOGLE = "google.auth.compute_engine._metadata"
