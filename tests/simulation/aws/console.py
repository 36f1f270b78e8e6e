"""What an account's owner can see and do by hand. It shares no code with the product."""

import json
import secrets
from functools import partial
from unittest import mock

from tests.simulation.aws import iam

ACCOUNT, REGION = "111111111111", "us-east-1"


class Console:
    def inventory(self):
        """All that the account holds, whatever its tags."""
        with self.lock:
            return {
                f"{kind} {name}"
                for account, region in self._places
                for kind, names in self._holdings(account, region)
                for name in names
            }

    def _holdings(self, account, region):
        backend = partial(self.backend, account=account, region=region)
        ec2 = backend("ec2")
        return {
            "instance": [each.id for each in ec2.all_instances() if each.state != "terminated"],
            "volume": ec2.volumes,
            "interface": [id for id, each in ec2.enis.items() if ":ecs:" in str(each.description)],
            **(self.ecs.holdings() if (account, region) == (ACCOUNT, REGION) else {}),
            "network": [id for id, vpc in ec2.vpcs.items() if not vpc.is_default],
            "subnet": [each.id for each in ec2.describe_subnets() if not each.default_for_az],
            "routes": [id for id, each in ec2.route_tables.items() if not each.main_association_id],
            "gateway": ec2.internet_gateways,
            "endpoint": [id for id, each in ec2.vpc_end_points.items() if each.state != "deleted"],
            "security group": [g.id for g in ec2.describe_security_groups() if g.name != "default"],
            "launch template": ec2.launch_templates,
            "group": backend("autoscaling").autoscaling_groups,
            "secret": backend("secretsmanager").secrets,
            "log group": backend("logs").groups,
            "schedules": set(backend("scheduler").schedule_groups) - {"default"},
            "bucket": [name for name in backend("s3").buckets if name.startswith("daskstack-")],
            "repository": backend("ecr").repositories,
            "role": [role.name for role in backend("iam").roles.values()],
            "instance profile": backend("iam").instance_profiles,
        }.items()

    def unlabelled(self, key, value):
        """The machines, disks and networks that lack this tag."""
        tags = self.backend("ec2").tags
        ids = [id for machine in self.machines.values() for id in machine.parts]
        return [id for id in ids if tags[id].get(key) != value]

    def rights_of(self, machine):
        ours, theirs = {"s3:ResourceAccount": ACCOUNT}, {"s3:ResourceAccount": "999999999999"}
        owners = dict.fromkeys(self.backend("s3").buckets, ours) | {"public": theirs}
        caller = {"aws:PrincipalAccount": ACCOUNT}
        wanted = {
            f"{verb} {_title(bucket)}": (action, f"arn:aws:s3:::{bucket}/key", owner | caller)
            for verb, action in {"read": "s3:GetObject", "write": "s3:PutObject"}.items()
            for bucket, owner in owners.items()
        }
        for name, secret in self.backend("secretsmanager").secrets.items():
            wanted[f"secret {name.split('/')[1]}"] = ("secretsmanager:GetSecretValue", secret.arn)
        return {title for title, call in wanted.items() if iam.role_allows(machine.role, *call)}

    def may_write_the_schedulers_log(self, machine):
        *_, group = self.backend("logs").groups.values()  # Earlier tests may have left theirs.
        stream = f"{group.arn.removesuffix(':*')}:log-stream:scheduler"
        return iam.role_allows(machine.role, "logs:PutLogEvents", stream)

    def credentials(self, who):
        return {"AWS_ACCESS_KEY_ID": who}

    def create_repository(self):
        if "daskstack" not in self.backend("ecr").repositories:
            self.client("ecr").create_repository(repositoryName="daskstack")
        return f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/daskstack"

    def expires(self, region, tag, days):
        """In ECR, the first rule whose tags match an image decides about it."""
        policy = self.client("ecr", region=region).get_lifecycle_policy(repositoryName="daskstack")
        rules = json.loads(policy["lifecyclePolicyText"])["rules"]
        for selection in (r["selection"] for r in sorted(rules, key=lambda r: r["rulePriority"])):
            if tag.startswith(tuple(selection.get("tagPrefixList", [""]))):
                return selection.get("countUnit") == "days" and days > selection["countNumber"]
        return False

    def create_buckets(self, *names):
        for name in names:
            self.client("s3").create_bucket(Bucket=name)

    def create_users_network(self, region=REGION, zone=None, way_out=True):
        """A VPC with one private subnet."""
        ec2, zone = self.client("ec2", region=region), zone or f"{region}b"
        network = ec2.create_vpc(CidrBlock="172.30.0.0/16")["Vpc"]["VpcId"]
        place = {"VpcId": network, "CidrBlock": "172.30.0.0/20", "AvailabilityZone": zone}
        subnet = ec2.create_subnet(**place)["Subnet"]["SubnetId"]
        if way_out:
            nat = ec2.create_nat_gateway(SubnetId=subnet)["NatGateway"]["NatGatewayId"]
            inside = [{"Name": "vpc-id", "Values": [network]}]
            (main,) = ec2.describe_route_tables(Filters=inside)["RouteTables"]
            anywhere = {"RouteTableId": main["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}
            ec2.create_route(NatGatewayId=nat, **anywhere)
        return {"network": network, "subnets": subnet}

    def reserve(self, kind, zone):
        id = f"cr-{len(self.reservations):017}"
        place = {"InstanceType": kind, "AvailabilityZone": zone}
        self.reservations.append({"CapacityReservationId": id, "State": "active", **place})
        return id

    def place_of(self, machine):
        subnet = machine.record.ec2_backend.get_subnet(machine.record.subnet_id)
        return f"{subnet.availability_zone}/{machine.size}"

    def add_earlier_subnet(self, network):
        """One whose id sorts before that of the network's first. Ids are random."""
        ec2 = self.client("ec2")
        (first,) = ec2.describe_subnets(Filters=[{"Name": "vpc-id", "Values": [network]}])[
            "Subnets"
        ]
        place = {"CidrBlock": "172.30.16.0/20", "AvailabilityZone": first["AvailabilityZone"]}
        with mock.patch("moto.ec2.models.subnets.random_subnet_id", lambda: f"subnet-{'0' * 17}"):
            ec2.create_subnet(VpcId=network, **place)

    def make_public(self, network, subnet):
        ec2 = self.client("ec2")
        gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=network)
        table = ec2.create_route_table(VpcId=network)["RouteTable"]["RouteTableId"]
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)

    def add_strangers_firewall(self, beside, name):
        ec2, network = self.client("ec2"), self.machines[beside].record.vpc_id
        made = ec2.create_security_group(GroupName=name, Description=name, VpcId=network)
        return partial(ec2.delete_security_group, GroupId=made["GroupId"])

    def add_cloudprovider_instance(self):
        tags = {"instance": {"createdBy": "dask-cloudprovider"}}
        with self.lock:
            ec2 = self.backend("ec2")
            made = ec2.run_instances(self.gpu_image(REGION), 1, None, [], tags=tags, **_SMALL)
        return made.instances[0].id

    def add_cloudprovider_task(self):
        """As `FargateCluster` leaves one. Returns its cluster, definition, task and firewall."""
        ecs, ec2 = self.client("ecs"), self.client("ec2")
        tags = [{"key": "createdBy", "value": "dask-cloudprovider"}]
        cluster = ecs.create_cluster(clusterName="dask-1234", tags=tags)["cluster"]["clusterArn"]
        definition = ecs.register_task_definition(
            family="dask-1234-worker",
            networkMode="awsvpc",
            cpu="4096",
            memory="16384",
            containerDefinitions=[{"name": "dask-worker", "image": "daskdev/dask"}],
            tags=tags,
        )["taskDefinition"]["taskDefinitionArn"]
        marks = [{"Key": "createdBy", "Value": "dask-cloudprovider"}]
        tagging = [{"ResourceType": "security-group", "Tags": marks}]
        named = {"GroupName": secrets.token_hex(4), "Description": "Dask"}
        group = ec2.create_security_group(TagSpecifications=tagging, **named)["GroupId"]
        subnet = ec2.describe_subnets()["Subnets"][0]["SubnetId"]
        network = {"awsvpcConfiguration": {"subnets": [subnet], "securityGroups": [group]}}
        (task,) = ecs.run_task(
            cluster=cluster,
            taskDefinition=definition,
            launchType="FARGATE",
            networkConfiguration=network,
            tags=tags,
        )["tasks"]
        return cluster, definition, task["taskArn"], group

    def publish_newer_machine_images(self):
        self.faults.add("newer images")

    def delete_by_hand(self, id):
        if id in self.ecs.tasks:
            with self.lock:
                self.ecs.tasks[id].stop("UserInitiated", "Task stopped by user")
        elif machine := self.machines.get(id):
            self.terminate(machine.record)

    def remove_machines(self):
        with self.lock:
            self.ecs.clear()
            for place in self._places:
                self.backend("autoscaling", *place).autoscaling_groups.clear()
                self.backend("secretsmanager", *place).secrets.clear()
                for group in self.backend("scheduler", *place).schedule_groups.values():
                    group.schedules.clear()
                for record in self.backend("ec2", *place).all_instances():
                    self.terminate(record)


_SMALL = {"instance_type": "t3.micro", "is_instance_type_default": False, "region_name": REGION}


def _title(bucket):
    return "records" if bucket.startswith("daskstack-records-") else bucket
