"""A real account as a target of the contract suite. `make test-live` is the only way here."""

import functools
import json
import os
import subprocess

import pytest

from tests.harness import BIN
from tests.harness.targets import Local

_OF_THE_ACCOUNT = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_")


class Live(Local):
    startup = 600
    has_keeper = sized = False

    def __init__(self, name):
        self.name, self.outside = name, dict(os.environ)

    def open(self, box):
        account = {k: v for k, v in self.outside.items() if k.startswith(_OF_THE_ACCOUNT)}
        # Pulumi must be able to fetch the cloud's plugin, and does that once.
        return account | {
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "false",
            "PULUMI_HOME": str(box.folder.parent / "pulumi"),
        }

    @functools.cache  # noqa: B019
    def settings(self):
        """The registry's stack is the user's to keep, so this runs in their own home."""
        command = [BIN / "daskstack", "image", "build", f"-ctarget={self.name}"]
        image = self.outside.get("IMAGE") or subprocess.check_output(
            command, env=self.outside, text=True
        )
        return {"target": self.name, "image": image.strip()}

    def _needs_a_hand_inside(self, *_):
        pytest.skip("this needs a hand inside a machine")

    signal = delete = cut_off = stop_pool = doomed_change = _needs_a_hand_inside

    def hasten(self, seconds):
        """A real cloud takes its time."""

    def scratch(self, box):
        found = listing(self.name, box.name)
        return found.get("volumes") or found.get("disks") or []

    def running(self, box):
        return super().running(box) + listing(self.name, box.name)["instances"]

    def leftovers(self, box):
        found = listing(self.name, box.name)
        return super().running(box) + [f"{kind} {id}" for kind in found for id in found[kind]]

    def remove_all(self, box):
        super().remove_all(box)
        sweep = ["sweep", f"-ctarget={self.name}"]
        for row in json.loads(box.run(*sweep, "--json").stdout):
            if row["name"] == box.name:
                box.run(*sweep, row["cluster_id"], "--delete", "--yes")


def listing(cloud, name):
    """Return a cluster's instances, disks and networks, through the cloud's own SDK."""
    return {"aws": _on_aws, "fargate": _on_fargate, "gcp": _on_gcp}[cloud](name)


def _on_aws(name):
    import boto3

    session = boto3.Session()
    ec2 = session.client("ec2", os.environ.get("AWS_REGION") or session.region_name or "us-east-1")
    searches = {
        "instances": "Reservations[].Instances[?State.Name != 'terminated'][].InstanceId",
        "volumes": "Volumes[].VolumeId",
        "vpcs": "Vpcs[].VpcId",
    }
    tagged = [{"Name": "tag:daskstack.name", "Values": [name]}]
    return {
        kind: list(ec2.get_paginator(f"describe_{kind}").paginate(Filters=tagged).search(path))
        for kind, path in searches.items()
    }


def _on_fargate(name):
    import boto3

    session = boto3.Session()
    ecs = session.client("ecs", os.environ.get("AWS_REGION") or session.region_name or "us-east-1")
    listed = ecs.get_paginator("list_clusters").paginate().search("clusterArns")
    clusters = [arn for arn in listed if f"-{name}-" in arn]
    pages = (ecs.get_paginator("list_tasks").paginate(cluster=arn) for arn in clusters)
    tasks = [arn for each in pages for arn in each.search("taskArns")]
    return _on_aws(name) | {"instances": tasks, "volumes": tasks, "clusters": clusters}


def _on_gcp(name):
    import google.auth
    from google.auth.transport.requests import AuthorizedSession

    credentials, project = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    session = AuthorizedSession(credentials)
    root = f"https://compute.googleapis.com/compute/v1/projects/{project}"

    def names(where, kind):
        token = None
        while token != "":
            reply = session.get(f"{root}/{where}/{kind}", params={"pageToken": token}, timeout=60)
            reply.raise_for_status()
            items, token = reply.json().get("items", {}), reply.json().get("nextPageToken", "")
            if where == "aggregated":
                items = [item for zone in items.values() for item in zone.get(kind, [])]
            yield from (item["name"] for item in items if f"-{name}-" in item["name"])

    places = {"instances": "aggregated", "disks": "aggregated", "networks": "global"}
    return {kind: list(names(where, kind)) for kind, where in places.items()}
