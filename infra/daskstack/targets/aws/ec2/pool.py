"""Calls AWS from one of the cluster's own instances."""

import os
import re
import time
import uuid
from contextlib import suppress

from daskstack.errors import DaskStackError
from daskstack.model import labels
from daskstack.model.cluster import Identity
from daskstack.model.machines import SCHEDULER, Group, Machine, State
from daskstack.model.messages import Listing
from daskstack.system.diagnostics import logger
from daskstack.targets.aws.common import names
from daskstack.targets.aws.common.api import Api, filters
from daskstack.targets.aws.common.instance import AmazonInstance
from daskstack.targets.aws.ec2 import instances
from daskstack.targets.common.cloud.metadata import read_metadata
from daskstack.targets.common.errors import InUseError, NotFoundError

METADATA = "http://169.254.169.254"
METADATA_VARIABLE = "AWS_EC2_METADATA_SERVICE_ENDPOINT"  # The SDKs' own name for it.
SHORTAGE_SECONDS = 30  # A group records a failure in each zone that it tries on its way to success.
LAUNCHES_AT_ONCE = 100
ROUND_SECONDS = 10  # A large scale-down takes several rounds, so the pool never seems silent.
REPLACING = "ReplaceUnhealthy"  # The process by which a group replaces machines that have died.

_QUOTA = re.compile(r"your current (vCPU|instance) limit|Max spot instance count exceeded")
_NO_CAPACITY = re.compile(
    r"sufficient (\S+|[^.]*) capacity|insufficient ?\w*capacity|no Spot capacity"
    r"|UnfulfillableCapacity|ReservationCapacityExceeded",
    re.IGNORECASE,
)


class AwsInstance(AmazonInstance):
    """Watches for a spot notice, and takes an instance out of its group."""

    def started(self, identity: Identity) -> float | None:
        live = filters(
            instance_state_name=instances.LIVE_STATES, **{f"tag:{names.ROLE}": SCHEDULER}
        )
        found = instances.find(self.api, [names.tagged(identity.cluster_id), *live])
        return instances.machine(found[0]).started if found else None

    def has_notice(self) -> bool:
        with suppress(OSError):  # It is 404 until there is one.
            token = _metadata("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
            _metadata("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token})
            return True
        return False

    def retire(self, identity: Identity, machine: str) -> None:
        if machine != SCHEDULER:  # The scheduler is in no group, and powering off terminates it.
            _terminate(self.api, machine[machine.rindex("-i-") + 1 :], shrink=True)


class AwsPool:
    """Lists and resizes one Auto Scaling group."""

    def __init__(self, identity: Identity, group: Group) -> None:
        self.api, self._identity, self._stem = Api(identity.region), identity, group.stem
        self._name = labels.cloud_name(identity) + group.suffix
        self._zone: str | None = None
        self._last_full = time.time()
        self._desired = self._most = 0
        self._members: set[str] = set()
        self._dead: set[str] = set()
        self._kept_dead: set[str] = set()
        self._generation = ""
        self._replaces = True
        self._refused: list[Machine] = []  # Launches of which the scheduler has not heard yet.
        self._is_new = True  # As far as we know, the group has never been asked for a machine.

    def listing(self) -> Listing:
        name, stem = self._name, self._stem
        groups = self.api.each(
            "autoscaling.describe_auto_scaling_groups",
            "AutoScalingGroups",
            AutoScalingGroupNames=[name],
        )
        if not groups:
            raise NotFoundError(f"There is no Auto Scaling group {name}.")
        self._desired, self._most = groups[0]["DesiredCapacity"], groups[0]["MaxSize"]
        self._members = {
            member["InstanceId"]
            for member in groups[0]["Instances"]
            if not member["LifecycleState"].startswith("Terminat")
        }
        self._is_new &= not (self._desired or self._members)
        suspended = [each["ProcessName"] for each in groups[0].get("SuspendedProcesses", [])]
        self._replaces = REPLACING not in suspended
        if len(self._members) >= self._desired:
            self._last_full = time.time()
        # EC2 may not know yet of an instance that the group has.
        unknown = self._members - self._kept_dead
        workers = {id: Machine(id, f"{stem}-{id}", "worker", State.RUNNING) for id in unknown}
        machines = map(
            instances.machine, instances.find(self.api, [names.tagged(self._identity.cluster_id)])
        )
        workers |= {m.id: m for m in machines if m.name == f"{stem}-{m.id}"}
        self._dead = {id for id in workers if workers[id].state == State.EXITED}
        running = sum(m.state == State.RUNNING for m in workers.values())
        short = running < self._desired - len(self._kept_dead & self._members)
        marks = names.read_tags(groups[0]["Tags"])
        self._zone, self._generation = marks.get(instances.ZONE), marks.get(labels.GENERATION, "")
        failed, self._refused = self._refused or (self._failed_launch() if short else []), []
        return Listing(self._generation, [*workers.values(), *failed])

    def start(self, size: int) -> None:
        """Launch the first machines from a client, so that they boot beside the scheduler."""
        self.listing()
        # With no scheduler to stop it, a group that replaces failed boots would do so without end.
        if self._replaces or not self._is_new:
            return
        if self._zone:
            self._launch_in(self._zone, size)
        else:
            self._set_size(size)

    def resize(self, size: int, release: list[Machine]) -> None:
        """Terminate these, and set the size. A lower size alone ends no protected instance."""
        if any(machine.state == State.QUEUED for machine in release):  # Its wait starts anew.
            self._last_full = time.time()
        began = time.monotonic()
        for id in sorted({machine.id for machine in release} & self._members - self._kept_dead):
            if size and time.monotonic() - began > ROUND_SECONDS:
                break
            with suppress(InUseError):  # It is still being launched, and the next round will do.
                self._let_go(id)
        dead = sorted(self._kept_dead & self._members) if size else []
        needed = size + len(dead)  # The group counts them, and would launch too few.
        size = min(needed, self._most) if dead else size
        try:
            if self._zone:  # Protected members may outnumber the desired size.
                self._launch_in(self._zone, size - max(self._desired, len(self._members)))
        except DaskStackError as error:
            logger.warning("Workers may start outside %s. %s", self._zone, error)
        self._is_new &= not size
        if size != self._desired:
            self._set_size(size)
        if size < needed:
            raise DaskStackError(
                f"The group {self._name} is full of terminated instances that AWS will not remove: "
                f"{', '.join(dead)}. Detach them, or raise max_workers."
            )

    def _let_go(self, id: str) -> None:
        try:
            _terminate(self.api, id, shrink=self._desired > 0)
        except DaskStackError as error:
            # AWS does not say whether a group can terminate a member that is terminated already.
            if id not in self._dead or "(ValidationError)" not in str(error):
                raise
            self._kept_dead.add(id)
        else:
            self._desired = max(self._desired - 1, 0)
            self._members.remove(id)

    def _set_size(self, size: int) -> None:
        action = "autoscaling.set_desired_capacity"
        self.api.call(action, AutoScalingGroupName=self._name, DesiredCapacity=size)

    def _launch_in(self, zone: str, missing: int) -> None:
        """Grow in one zone, as far as that works. A higher desired size would use every zone."""
        action = "autoscaling.launch_instances"
        while (count := min(missing, LAUNCHES_AT_ONCE)) > 0 and self.api.has(action):
            reply = self.api.call(
                action,
                AutoScalingGroupName=self._name,
                RequestedCapacity=count,
                AvailabilityZones=[zone],
                ClientToken=str(self._launch_token()),
            )
            launched = sum(len(each["InstanceIds"]) for each in reply.get("Instances", []))
            self._desired, missing = self._desired + launched, missing - launched
            for cause in (error["ErrorMessage"] for error in reply.get("Errors", [])[:1]):
                if not _NO_CAPACITY.search(cause):  # Then no other zone would do better.
                    self._refused = [self._refusal(uuid.uuid4().hex, cause)]
            if launched < count:
                return

    def _launch_token(self) -> uuid.UUID:
        """Return a launch's token. AWS carries out two requests with the same token only once."""
        if not self._is_new:
            return uuid.uuid4()
        # The client and the scheduler may both be asking for the first machines.
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{self._name}/{self._generation}/{self._desired}")

    def _failed_launch(self) -> list[Machine]:
        """Return the newest failed launch, if the group has been short of machines for a while."""
        if time.time() - self._last_full < SHORTAGE_SECONDS:
            return []
        action = "autoscaling.describe_scaling_activities"
        page = self.api.call(action, AutoScalingGroupName=self._name)
        for activity in page["Activities"]:
            is_recent = activity["StartTime"].timestamp() > self._last_full
            if activity["StatusCode"] != "Failed" or not is_recent:
                continue
            cause = activity.get("StatusMessage") or activity["Description"]
            if _NO_CAPACITY.search(cause):  # The group goes on trying, so this is one long wait.
                name = f"{self._stem}-launch-{self._last_full:.0f}"
                return [Machine("", name, "worker", State.QUEUED, cause=cause)]
            return [self._refusal(activity["ActivityId"], cause)]
        return []

    def _refusal(self, id: str, cause: str) -> Machine:
        name, over_quota = f"{self._stem}-launch-{id[:8]}", bool(_QUOTA.search(cause))
        return Machine("", name, "worker", State.EXITED, cause=cause, over_quota=over_quota)


def _terminate(api: Api, id: str, shrink: bool) -> None:
    with suppress(NotFoundError):
        action = "autoscaling.terminate_instance_in_auto_scaling_group"
        api.call(action, InstanceId=id, ShouldDecrementDesiredCapacity=shrink)


def _metadata(method: str, path: str, headers: dict[str, str]) -> str:
    address = (os.environ.get(METADATA_VARIABLE) or METADATA).rstrip("/")
    return read_metadata(method, f"{address}/latest/{path}", headers)
