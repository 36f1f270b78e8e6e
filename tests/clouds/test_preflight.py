"""What is refused before anything is built. These need no engine and no Docker."""

import json
import re
import time
from types import SimpleNamespace

import pytest

from daskstack import ConfigError, DaskStackError
from daskstack.settings import schema
from daskstack.system import clock
from daskstack.targets.common.cloud.address import public_address
from daskstack.targets.common.protocol import backend_for
from daskstack.targets.gcp import preflight as gcp
from tests.conftest import on
from tests.simulation.aws.cloud import DEPLOYER_POLICY, EC2_POLICY

aws, google, both = on("aws-listed"), on("gcp-listed"), on("aws-listed", "gcp-listed")
DENY_ALL, ENFORCED = {"listPolicy": {"allValues": "DENY"}}, {"booleanPolicy": {"enforced": True}}


def prepared(cloud, **settings):
    checked = schema.validate({"target": cloud.name} | settings)
    return backend_for(checked.place), checked


def preflight(cloud, **settings):
    backend, checked = prepared(cloud, **settings)
    return backend.preflight(checked, None, None).checks


def survey(cloud, before=None, move=False, **settings):
    backend, checked = prepared(cloud, **settings)
    return backend.surveyor.survey(checked, before, move)


def refusal(cloud, **settings):
    with pytest.raises(ConfigError) as caught:
        preflight(cloud, **settings)
    return str(caught.value)


@both
def test_the_deployers_policy_passes_every_check(cloud, capsys):
    assert len(preflight(cloud)) >= 8
    assert preflight(cloud, private=True, **cloud.create_users_network())
    assert capsys.readouterr().err == ""


@aws
def test_the_shared_identity_is_refused_an_image_of_another_account(cloud):
    image = "222222222222.dkr.ecr.us-east-1.amazonaws.com/dask"
    assert "The image is in account 222222222222" in refusal(cloud, image=image, share="identity")
    assert preflight(cloud, image=image, share="network")


@aws
def test_all_that_an_aws_account_lacks_is_named_at_once(box, cloud, monkeypatch, capsys):
    cloud.denied, cloud.public_access_block = ["iam:*", "ec2:CreateVpc"], "block-bidirectional"
    cloud.most_networks -= 4
    cloud.faults.add("zero quota")
    flags = ["-ctarget=aws", "-cworker_vm_types=g6.xlarge", "--yes"]
    said = box.run("up", box.name, *flags, status=2).stderr
    for expected in ("L-DB2E81BA", "create a VPC", "IAM roles", "L-F678F1CE", "Block Public"):
        assert expected in said
    assert "Preparing the image" not in said
    assert box.leftovers() == []

    monkeypatch.setenv("DASKSTACK_PREFLIGHT", "warn")
    assert preflight(cloud)
    assert "warning: You may not manage IAM roles" in capsys.readouterr().err


@aws
def test_rights_that_aws_checks_only_later_are_simulated(cloud):
    cloud.denied = ["iam:PassRole", "scheduler:CreateSchedule", "ec2:RunInstances"]
    said = refusal(cloud)
    assert "You lack scheduler:CreateSchedule, iam:PassRole" in said
    assert "may not launch a worker of type m6i.xlarge" in said
    cloud.denied = ["iam:Create*", "iam:Put*"]
    assert preflight(cloud, identity={"scheduler": "a", "worker": "b", "deadline": "c"})


@google
def test_all_that_a_google_project_lacks_is_named_at_once(cloud):
    cloud.denied = ["iam.roles.create", "*.setIamPolicy"]  # As for an Editor.
    cloud.org_policies = {
        "compute.vmExternalIpAccess": DENY_ALL,
        "compute.trustedImageProjects": {"listPolicy": {"allowedValues": ["projects/ours"]}},
        "iam.disableServiceAccountCreation": ENFORCED,
        "gcp.restrictNonCmekServices": {"listPolicy": {"deniedValues": ["compute.googleapis.com"]}},
    }
    said = refusal(cloud)
    assert "lack iam.roles.create, resourcemanager.projects.setIamPolicy, secretmanager" in said
    for fix in (
        "Set network and private",
        "Set machine_image",
        "in the identity setting",
        "Set disk_key",
    ):
        assert fix in said


@google
def test_the_managed_policy_against_public_addresses_is_named(cloud):
    enforced = {"spec": {"rules": [{"enforce": True}]}}
    cloud.org_policies = {"compute.managed.vmExternalIpAccess": enforced}
    assert "compute.managed.vmExternalIpAccess forbids" in refusal(cloud)


@aws
def test_the_free_plan_is_named_with_the_types_that_it_refuses(cloud):
    cloud.faults.add("free plan")
    assert re.search("free plan, which refuses .*m6i.xlarge", refusal(cloud))


@google
def test_the_checked_permissions_are_all_in_the_deployers_role(cloud):
    checked = {*gcp.ALWAYS, *gcp.FOR_ACCOUNTS, *gcp.FOR_A_NETWORK, *gcp.FOR_A_REPOSITORY}
    assert checked - set(cloud.deployer_role) == set()


@both
def test_a_private_network_with_no_way_out_is_refused(cloud):
    said = refusal(cloud, private=True, **cloud.create_users_network(way_out=False))
    assert {"aws": "NAT gateway", "gcp": "has no route to 0.0.0.0/0"}[cloud.name] in said


@aws
def test_a_subnet_with_a_way_out_is_preferred(cloud):
    theirs = cloud.create_users_network()
    cloud.add_earlier_subnet(theirs["network"])
    ec2 = cloud.client("ec2")
    table = ec2.create_route_table(VpcId=theirs["network"])["RouteTable"]["RouteTableId"]
    (isolated,) = ec2.describe_subnets(
        Filters=[
            {"Name": "vpc-id", "Values": [theirs["network"]]},
            {"Name": "cidr-block", "Values": ["172.30.16.0/20"]},
        ]
    )["Subnets"]
    ec2.associate_route_table(RouteTableId=table, SubnetId=isolated["SubnetId"])
    chosen = survey(cloud, network=theirs["network"], private=True).subnets
    assert list(chosen.values()) == [theirs["subnets"]]


@both
def test_a_colleagues_up_does_not_shut_the_first_user_out(cloud, monkeypatch):
    def up(user, address, before):
        monkeypatch.setenv("LOGNAME", user)
        cloud.user_address = address
        return survey(cloud, before)

    both = up("bob", "198.51.100.2", up("ann", "198.51.100.1", None))
    assert both.ingress == ["198.51.100.1/32", "198.51.100.2/32"]
    assert up("ann", "198.51.100.1", both) == both
    assert up("ann", "198.51.100.3", both).ingress == ["198.51.100.2/32", "198.51.100.3/32"]
    assert survey(cloud, both, allow_ingress_from="10.0.0.0/8").ingress == ["10.0.0.0/8"]


@both
def test_me_is_not_asked_through_a_proxy_that_clients_will_not_use(cloud, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    assert str(public_address(through_proxy=False)) == cloud.user_address
    with pytest.raises(DaskStackError, match="ProxyError"):
        public_address(through_proxy=True)
    monkeypatch.setenv("DASKSTACK_ADDRESS_URL", "http://127.0.0.1:9")
    with pytest.raises(DaskStackError, match="set scheduler_port: 443"):
        public_address(through_proxy=False)


@google
def test_the_scheduler_tries_each_zone_and_type_and_then_stays(cloud):
    types = {"scheduler_vm_types": ["e2-standard-2", "g2-standard-4"]}
    places, found = [], None
    for attempt in range(6):
        found = survey(cloud, found, move=attempt > 0, **types)
        assert survey(cloud, found, **types) == found
        places.append(found.scheduler.zones[0][-1] + found.scheduler.types[0][0])
    assert places == ["ae", "be", "bg", "ce", "cg", "ae"]


@google
def test_a_custom_machine_type_is_found(cloud):
    assert survey(cloud, worker_vm_types="n2-custom-8-65536").by_pool["default"].types == [
        "n2-custom-8-65536"
    ]


@google
def test_only_an_outage_in_our_region_fails_a_listing(cloud):
    backend, _ = prepared(cloud)
    cloud.unreachable = ["zones/asia-east1-a"]
    assert backend.resources("0" * 16) == []
    cloud.unreachable = ["zones/us-central1-b"]
    with pytest.raises(DaskStackError, match="cannot list zones/us-central1-b"):
        backend.resources("0" * 16)


@google
def test_google_credentials_are_those_that_the_provider_takes(cloud, monkeypatch, tmp_path):
    login = {"type": "authorized_user", "client_id": "x", "client_secret": "x"}
    elsewhere = login | {"refresh_token": "DEPLOYER", "quota_project_id": "sandbox"}
    monkeypatch.setenv("GOOGLE_CREDENTIALS", json.dumps(elsewhere))
    assert preflight(cloud, gcp_project="simulated")
    monkeypatch.setenv("GOOGLE_CREDENTIALS", json.dumps(login | {"refresh_token": "DEPLOYER"}))
    credentials = prepared(cloud, gcp_project="simulated")[0].api._session.credentials
    assert credentials.quota_project_id == "simulated"
    monkeypatch.setenv("GOOGLE_CREDENTIALS", "aHVudGVyMg==")
    assert "aHVudGVyMg" not in refusal(cloud)
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "ANOTHER")
    with pytest.raises(DaskStackError, match="denied"):
        preflight(cloud, gcp_project="simulated")


@google
def test_the_beta_api_answers_as_pulumis_plugin_calls_it(cloud):
    session = prepared(cloud)[0].api._session
    root = "https://compute.googleapis.com/compute/beta/projects/simulated"
    assert session.get(f"{root}/regions").json()["items"]
    assert session.post(f"{root}/global/networks", json={"name": "beta"}).ok
    assert "/compute/beta/" in session.get(f"{root}/global/networks/beta").json()["selfLink"]
    assert session.delete(f"{root}/global/networks/beta").ok


@aws
def test_the_deployer_cannot_touch_what_is_not_a_clusters(cloud):
    theirs, instance = cloud.create_users_network(), cloud.add_cloudprovider_instance()
    inside = {"Filters": [{"Name": "vpc-id", "Values": [theirs["network"]]}]}
    ec2 = cloud.client("ec2", key="DEPLOYER")
    group = ec2.describe_security_groups(**inside)["SecurityGroups"][0]["GroupId"]
    table = ec2.describe_route_tables(**inside)["RouteTables"][0]["RouteTableId"]
    mark = [{"Key": "daskstack.cluster-id", "Value": "mine"}]
    for operation, arguments in {
        "terminate_instances": {"InstanceIds": [instance]},
        "modify_instance_attribute": {"InstanceId": instance, "UserData": {"Value": b"x"}},
        "create_tags": {"Resources": [instance], "Tags": mark},
        "authorize_security_group_ingress": {"GroupId": group, "IpProtocol": "-1"},
        "delete_route": {"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0"},
        "delete_subnet": {"SubnetId": theirs["subnets"]},
        "create_vpc": {"CidrBlock": "10.0.0.0/16"},
    }.items():
        with pytest.raises(Exception, match="UnauthorizedOperation"):
            getattr(ec2, operation)(**arguments)
    cloud.violations.clear()
    for policy in (DEPLOYER_POLICY, EC2_POLICY):  # IAM's limit, less room for an admin's edits.
        assert len("".join(policy.read_text().split())) <= 6144 - 800


@both
def test_a_wrong_clock_is_refused(cloud, monkeypatch):
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: time.time() + 3630))
    assert "clock is 1h" in refusal(cloud)


@google
def test_a_type_that_is_not_sold_on_demand_is_refused_unless_it_is_spot(cloud):
    for policy in ("on-demand", "spot_with_fallback"):
        said = refusal(cloud, worker_vm_types="a3-highgpu-1g", spot_policy=policy)
        assert "does not sell a3-highgpu-1g on demand" in said


@google
def test_a_project_with_somebody_elses_managed_group_is_refused(cloud):
    path = f"projects/{prepared(cloud)[0].place.project}/regions/us-east1/instanceGroupManagers/web"
    cloud.store[path] = {"name": "web", "region": "us-east1"}
    try:
        assert "could change these managed groups: web" in refusal(cloud)
    finally:
        del cloud.store[path]
