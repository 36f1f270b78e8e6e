"""Calls that replace moto's, or refuse where AWS would and moto would not."""

from tests.simulation.aws import iam, pricing
from tests.simulation.aws.groups import shortage
from tests.simulation.aws.refusal import refusal

MFA_CODE = "123456"


class Corrections:
    """A part of `Aws`. Each method is named after an operation, and None lets moto go on."""

    def AssumeRole(self, call):
        if call.query.get("TokenCode") != [MFA_CODE]:
            raise refusal("AccessDenied", "MultiFactorAuthentication failed")

    def SimulatePrincipalPolicy(self, call):
        given = call.params
        context = {e["ContextKeyName"]: e["ContextKeyValues"][0] for e in given["ContextEntries"]}

        def decision(action):
            allowed = iam.allows(self._policies, action, *given["ResourceArns"], context)
            return "allowed" if allowed and not self._is_denied(action) else "implicitDeny"

        results = [{"EvalActionName": a, "EvalDecision": decision(a)} for a in given["ActionNames"]]
        return {"EvaluationResults": results, "IsTruncated": False}

    def ListInstanceProfiles(self, call):
        (prefix,) = call.query.get("PathPrefix", ["/"])  # moto ignores it.
        profiles = self.backend("iam", call.account).get_instance_profiles()
        under = [profile for profile in profiles if profile.path.startswith(prefix)]
        return {"InstanceProfiles": under, "IsTruncated": False}

    def DescribeVpcBlockPublicAccessOptions(self, call):
        options = {"InternetGatewayBlockMode": self.public_access_block}
        return {"VpcBlockPublicAccessOptions": options}

    def DescribeSpotPriceHistory(self, call):
        return {"SpotPriceHistory": pricing.spot_prices(call.params)}

    def DescribeCapacityReservations(self, call):
        return {"CapacityReservations": self.reservations}

    def CreateVpc(self, call):
        if len(call.backend.vpcs) >= self.most_networks:
            raise refusal("VpcLimitExceeded", "The maximum number of VPCs has been reached.")

    def RunInstances(self, call):
        (interface,), kind = call.params["NetworkInterfaces"], call.params["InstanceType"]
        zone = call.backend.get_subnet(interface["SubnetId"]).availability_zone
        if "account held" in self.faults:
            said = "Your request for accessing resources in this region is being validated"
            raise refusal("PendingVerification", said)
        if not self.has_capacity(zone, kind):
            raise refusal("InsufficientInstanceCapacity", shortage(kind, zone))

    def GetServiceQuota(self, call):
        if call.params["ServiceCode"] == "vpc":
            return {"Quota": {"QuotaName": "VPCs per Region", "Value": float(self.most_networks)}}
        if call.params["ServiceCode"] == "fargate":
            return {"Quota": {"QuotaName": "Fargate vCPUs", "Value": float(self.fargate_cpus)}}
        none = "zero quota" in self.faults and call.params["QuotaCode"] != "L-1216C47A"
        return {"Quota": {"QuotaName": "Running instances", "Value": 0.0 if none else 10_000.0}}

    def GetParameter(self, call):
        return {"Parameter": {"Value": "ami-newer"}} if "newer images" in self.faults else None

    def DescribeInstances(self, call):
        if "InstanceIds" not in call.params:
            call.params["MaxResults"] = min(self.page_size, call.params.get("MaxResults", 1000))
            if young := [id for id, machine in self.machines.items() if self.lags(machine.born)]:
                known = [each.id for each in call.backend.all_instances() if each.id not in young]
                only_known = {"Name": "instance-id", "Values": known or ["i-0"]}
                call.params["Filters"] = [*call.params.get("Filters", []), only_known]

    def DescribeLaunchTemplates(self, call):
        for template in call.backend.launch_templates.values():  # moto keeps the first tags.
            template.tags = template.get_tags()

    def DeleteScheduleGroup(self, call):
        groups = self.backend("scheduler", call.account, call.region).schedule_groups
        if call.params["Name"] not in groups:
            raise refusal("ResourceNotFoundException", "The schedule group does not exist.")

    def DeleteVpc(self, call):
        inside = call.backend.describe_security_groups(filters={"vpc-id": [call.params["VpcId"]]})
        if any(group.name != "default" for group in inside):
            raise refusal("DependencyViolation", "The vpc has dependencies and cannot be deleted.")

    def DeleteVpcEndpoints(self, call):
        (id,) = call.params["VpcEndpointIds"]
        if (found := call.backend.vpc_end_points.get(id)) and found.state == "deleted":
            error = {"Code": "InvalidVpcEndpoint.NotFound", "Message": f"{id} does not exist"}
            return {"Unsuccessful": [{"ResourceId": id, "Error": error}]}
        return None

    def DeleteSubnet(self, call):
        if any(m.record.subnet_id == call.params["SubnetId"] for m in self._attached()):
            raise refusal("DependencyViolation", "The subnet has dependencies.")
        for table in call.backend.route_tables.values():  # EC2 ends the association, and moto not.
            kept = table._associations.items()
            table._associations = {id: its for id, its in kept if its != call.params["SubnetId"]}

    def DeleteSecurityGroup(self, call):
        id = call.params["GroupId"]
        groups = call.backend.describe_security_groups()
        naming = [group for group in groups if group.id != id and _names(group, id)]
        if naming or any(id in machine.groups for machine in self._attached()):
            raise refusal("DependencyViolation", f"resource {id} has a dependent object")

    def _attached(self):
        """The machines that have an interface. A task's outlives it for a while."""
        return [*self.machines.values(), *(t for t in self.ecs.tasks.values() if t.interface)]


def _names(group, id):
    return any((rule.source_group or {}).get("GroupId") == id for rule in group.ingress_rules)
