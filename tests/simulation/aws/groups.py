"""Auto Scaling as AWS does it. moto's own launches at once, and from no launch template."""

import uuid
from datetime import UTC, datetime

from moto.autoscaling.models import AutoScalingBackend, FakeAutoScalingGroup, InstanceState

from tests.simulation.aws.refusal import refusal

RETRY_SECONDS = 5

_moto_update = FakeAutoScalingGroup.update


def _set_desired_capacity(group, size):
    group.desired_capacity = group.min_size if size is None else size


def _update(group, *arguments, **given):
    """moto would drop the policy that a call leaves out."""
    policy = group.mixed_instances_policy
    _moto_update(group, *arguments, **given)
    group.mixed_instances_policy = group.mixed_instances_policy or policy


FakeAutoScalingGroup.set_desired_capacity = _set_desired_capacity
FakeAutoScalingGroup.update = _update
AutoScalingBackend.notify_terminate_instances = lambda backend, ids: None


def shortage(kind, zone):
    return (
        f"We currently do not have sufficient {kind} capacity in the Availability Zone you "
        f"requested ({zone})."
    )


class Groups:
    def __init__(self, cloud):
        self.cloud, self.failures, self._launches = cloud, {}, {}

    def keep_at_size(self, group):
        suspended = [each["ProcessName"] for each in group.suspended_processes]
        if "ReplaceUnhealthy" not in suspended:  # If it is, dead members stay.
            living = [state for state in group.instance_states if state.instance.state == "running"]
            group.instance_states = living
        for state in group.instance_states[group.desired_capacity :]:
            if not state.protected_from_scale_in:
                self.cloud.terminate(state.instance)
        failures = self.failures.setdefault(group.name, [])
        if failures and (datetime.now(UTC) - failures[0]["StartTime"]).seconds < RETRY_SECONDS:
            return None
        for _ in range(group.desired_capacity - len(group.instance_states)):
            if why := self._launch(group):
                failure = {
                    "ActivityId": str(uuid.uuid4()),
                    "StatusCode": "Failed",
                    "StatusMessage": why,
                    "StartTime": datetime.now(UTC),
                }
                return failures.insert(0, failure)

    def launch_data(self, ec2, named):
        template = ec2.get_launch_template(named["LaunchTemplateId"])
        return template.get_version(named["Version"]).data

    def _launch(self, group, zones=None):
        """Returns why it could not, if it could not. It tries each type in the emptiest zone."""
        ec2, policy = group.autoscaling_backend.ec2_backend, group.mixed_instances_policy
        if policy:
            launch = self.launch_data(ec2, policy["LaunchTemplate"]["LaunchTemplateSpecification"])
            kinds = [each["InstanceType"] for each in policy["LaunchTemplate"]["Overrides"]]
            spot = not policy["InstancesDistribution"].get("OnDemandPercentageAboveBaseCapacity")
        else:
            launch = group.ec2_launch_template.get_version(group.launch_template_version).data
            kinds, spot = [launch["InstanceType"]], False
        used = [state.instance.subnet_id for state in group.instance_states]
        subnets = sorted(group.vpc_zone_identifier.split(","), key=used.count)
        places = [
            (kind, subnet)
            for kind in kinds
            for subnet in map(ec2.get_subnet, subnets)
            if subnet.availability_zone in self.cloud.zones_offering(kind, ec2)
            if not zones or subnet.availability_zone in zones
        ]
        target = launch.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget")
        reserved = [
            (each["InstanceType"], each["AvailabilityZone"])
            for each in self.cloud.reservations
            if target == {"CapacityReservationId": each["CapacityReservationId"]}
        ]
        for kind, subnet in places:
            zone = subnet.availability_zone
            if (kind, zone) in reserved if target else self.cloud.has_capacity(zone, kind, spot):
                break
        else:
            return f"{shortage(kind, zone)} Launching EC2 instance failed."
        if "no capacity" in self.cloud.faults:
            return f"{shortage(kind, zone)} Launching EC2 instance failed."
        if len(self.cloud.machines) >= self.cloud.most_machines:
            return (
                "You have requested more vCPU capacity than your current vCPU limit of 8 allows "
                "for the instance bucket. Launching EC2 instance failed."
            )
        tags = {
            each["ResourceType"]: {tag["Key"]: tag["Value"] for tag in each["Tags"]}
            for each in launch["TagSpecifications"]
        }
        (record,) = ec2.run_instances(
            launch["ImageId"],
            1,
            None,
            [],
            instance_type=kind,
            is_instance_type_default=False,
            region_name=ec2.region_name,
            subnet_id=subnet.id,
            security_group_ids=launch["NetworkInterfaces"][0]["Groups"],
            block_device_mappings=launch["BlockDeviceMappings"],
            instance_market_options="spot" if spot else None,
            tags=tags,
        ).instances
        protected = group.new_instances_protected_from_scale_in
        state = InstanceState(record, protected_from_scale_in=protected, autoscaling_group=group)
        group.instance_states.append(state)
        self.cloud.adopt(record, launch)

    # Calls that replace moto's.

    def DescribeScalingActivities(self, call):
        return {"Activities": self.failures.get(call.params["AutoScalingGroupName"], [])[:100]}

    def LaunchInstances(self, call):
        """A request with a known token gets the first answer again."""
        token, asked = call.params["ClientToken"], dict(call.params)
        if token not in self._launches:
            self._launches[token] = asked, self._launch_now(call)
        first, answer = self._launches[token]
        if asked != first:
            raise refusal("IdempotentParameterMismatch", "The token was used with other parameters")
        return answer

    def _launch_now(self, call):
        group, count = self._named(call), call.params["RequestedCapacity"]
        (zone,), launched, errors = call.params["AvailabilityZones"], [], []
        if count > 100 or group.desired_capacity + count > group.max_size:
            raise refusal("ValidationError", f"The requested capacity {count} is out of range")
        while len(launched) < count and not errors:
            if why := self._launch(group, [zone]):
                errors.append({"ErrorCode": "InsufficientInstanceCapacity", "ErrorMessage": why})
            else:
                launched.append(group.instance_states[-1].instance_id)
                group.desired_capacity += 1
        return {"Instances": [{"InstanceIds": launched}] * bool(launched), "Errors": errors}

    def SetDesiredCapacity(self, call):
        group, size = self._named(call), call.params["DesiredCapacity"]
        if not group.min_size <= size <= group.max_size:
            raise refusal("ValidationError", f"New SetDesiredCapacity value {size} is out of range")
        group.desired_capacity = size
        return {}

    def TerminateInstanceInAutoScalingGroup(self, call):
        if not (group := self.holding(call)):
            raise refusal("ValidationError", "Instance Id not found - No managed instance found")
        (state,) = (s for s in group.instance_states if s.instance_id == call.params["InstanceId"])
        if state.instance.state != "running" and "dead members stay" in self.cloud.faults:
            raise refusal("ValidationError", "The instance is terminated")  # AWS may say this.
        if call.params["ShouldDecrementDesiredCapacity"]:
            if group.desired_capacity <= group.min_size:
                raise refusal("ValidationError", "Terminating would violate the group's min size")
            group.desired_capacity -= 1
        group.instance_states.remove(state)
        self.cloud.terminate(state.instance)
        return {}

    def DeleteAutoScalingGroup(self, call):
        group = self._named(call)
        if group.instance_states and not call.params.get("ForceDelete"):
            raise refusal("ResourceInUse", "The group still has instances")
        for state in group.instance_states:
            self.cloud.terminate(state.instance)
        del group.autoscaling_backend.autoscaling_groups[group.name]
        return {}

    def holding(self, call):
        for group in call.backend.autoscaling_groups.values():
            if call.params["InstanceId"] in (state.instance_id for state in group.instance_states):
                return group
        return None

    def _named(self, call):
        name = call.params["AutoScalingGroupName"]
        if name not in call.backend.autoscaling_groups:
            raise refusal("ValidationError", f"AutoScalingGroup name not found - {name} not found")
        return call.backend.autoscaling_groups[name]
