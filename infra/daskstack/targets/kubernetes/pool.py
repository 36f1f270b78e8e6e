"""What runs beside a node in its pod: the pool of the scheduler's agent, and the pod's own view."""

import functools
import json
import re
import signal
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from daskstack.errors import DaskStackError
from daskstack.model import labels
from daskstack.model.cluster import Identity, Place
from daskstack.model.events import EventKind, in_log
from daskstack.model.machines import SCHEDULER, Group, Machine, State, pool_of
from daskstack.model.messages import Listing
from daskstack.system.names import new_worker_name
from daskstack.targets.common.errors import QuotaError
from daskstack.targets.common.pool import Instance
from daskstack.targets.kubernetes import logs, objects, pods
from daskstack.targets.kubernetes.api import Api, Object, at_once, pods_own_login

POOLS = "pools"  # The Secret that holds each pool's blueprint.
LAUNCHES_A_ROUND = 128
_MEMORY_EVENTS = [Path("/sys/fs/cgroup", n) for n in ("memory.events", "memory/memory.oom_control")]


class PodPool:
    """Creates and deletes bare pods, so that exactly the worker that has drained goes."""

    def __init__(self, api: Api, identity: Identity, group: Group) -> None:
        self._api, self._identity, self._group = api, identity, group
        self._blueprint: Object | None = None  # A removed pool has none.
        self._pods: dict[str, Object] = {}
        self._refused: list[Machine] = []
        self._removed: set[str] = set()

    def listing(self) -> Listing:
        stored = self._api.get("secrets", objects.name(self._identity, POOLS))
        self._blueprint = json.loads(objects.content_of(stored)).get(self._group.pool)
        found = [(pods.machine_of(pod), pod) for pod in pods.listed(self._api, self._identity)]
        ours = [
            x for x in found if x[0].role == "worker" and pool_of(x[0].name) == self._group.pool
        ]
        self._pods = {machine.name: pod for machine, pod in ours}
        self._removed &= self._pods.keys()
        # An evicted pod takes its log along.
        unsaved = (self._pods[name] for name in self._pods.keys() - self._removed)
        going = [pod for pod in unsaved if "deletionTimestamp" in pod["metadata"]]
        at_once(functools.partial(logs.save, self._api, self._identity), going)
        marks = self._blueprint["metadata"]["labels"] if self._blueprint else {}
        machines = [self._with_logged_cause(machine) for machine, _ in ours]
        return Listing(marks.get(labels.GENERATION, "-"), machines + self._refused)

    def resize(self, size: int, release: list[Machine]) -> None:
        self._refused = []  # The scheduler has heard of them now.
        leaving = self._pods.keys() & {machine.name for machine in release}
        if new := leaving - self._removed:
            remove(self._api, self._identity, [self._pods[name] for name in new])
            self._removed |= new
            with suppress(DaskStackError):
                logs.prune(self._api, self._identity)
        if self._blueprint:
            self.launch(self._blueprint, size - len(self._pods) + len(leaving))

    def launch(self, blueprint: Object, count: int) -> None:
        def create(machine: str) -> Machine | None:
            name = objects.name(self._identity, machine)
            try:
                self._api.create("pods", pods.named(blueprint, name, machine))
            except DaskStackError as error:
                cause = str(error).rstrip(".")
                refused = labels.machine_from({labels.MACHINE: machine}, "", State.EXITED, cause)
                return replace(refused, over_quota=isinstance(error, QuotaError))
            return None

        wanted = range(min(count, LAUNCHES_A_ROUND))
        names = [new_worker_name(self._group) for _ in wanted]
        self._refused = list(filter(None, at_once(create, names)))[:1]

    def _with_logged_cause(self, machine: Machine) -> Machine:
        if machine.cause.startswith("exit") and machine.name not in self._removed:
            with suppress(DaskStackError):
                log = logs.Reader(self._api, self._identity, machine.name, tail=100)
                for event in (each for each in in_log(log(True)) if each.kind == EventKind.EXIT):
                    machine = replace(machine, cause=event.message)
        return machine


def remove(api: Api, identity: Identity, doomed: list[Object]) -> None:
    def save_and_delete(pod: Object) -> None:
        logs.save(api, identity, pod)
        api.delete("pods", pod["metadata"]["name"])

    at_once(save_and_delete, doomed)


@functools.cache
def _own_api() -> Api:
    return Api(pods_own_login)


def in_pod(identity: Identity, group: Group) -> PodPool:
    return PodPool(_own_api(), identity, group)


class PodInstance(Instance):
    """Only the scheduler's pod has a token, so a worker's asks nothing of Kubernetes."""

    sigterm_is_notice = True
    poll_seconds = 1

    def __init__(self, place: Place) -> None:
        self.environment = {}

    def secret(self, name: str) -> bytes:
        return Path(name).read_bytes()

    def started(self, identity: Identity) -> float | None:
        (pod,) = _schedulers(identity)
        return datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()

    def describe_exit(self, status: int) -> str:
        """The kernel may kill the node alone. We then leave in good order, and hide the cause."""
        counts = "".join(file.read_text() for file in _MEMORY_EVENTS if file.exists())
        if status == -signal.SIGKILL and re.search(r"oom_kill [1-9]", counts):
            return pods.OUT_OF_MEMORY
        return super().describe_exit(status)

    def retire(self, identity: Identity, machine: str) -> None:
        """End the cluster with its scheduler, unless that is being deleted for another."""
        for pod in _schedulers(identity) if machine == SCHEDULER else ():
            logs.save(_own_api(), identity, pod)
            if not pod["metadata"].get("deletionTimestamp"):
                _own_api().delete("jobs", objects.name(identity))


def _schedulers(identity: Identity) -> list[Object]:
    selector = objects.selector(identity, f"{labels.MACHINE}={SCHEDULER}")
    return _own_api().each("pods", selector, whole=True)
