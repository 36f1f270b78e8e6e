"""What a cluster's things are called on GCP, and the marks that tie them to it."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from daskstack.model import labels
from daskstack.model.cluster import DEFAULT_POOL, SHARED, Identity, Place
from daskstack.model.machines import Group, Role

REPOSITORY = "daskstack"
CLUSTER_ID = "daskstack-cluster-id"
DEFAULT_REGION = "us-central1"
STOPPED = ("STOPPING", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED")


def labels_of(identity: Identity) -> dict[str, str]:
    return {
        CLUSTER_ID: identity.cluster_id,
        "daskstack-name": labels.slug(identity.name),
        "daskstack-owner": labels.slug(identity.owner),
        "daskstack-created": f"{identity.created:.0f}",
        "daskstack-region": identity.region,
    }


def description(identity: Identity, **more: object) -> str:
    """Return the cluster's identity as JSON. Many resources take no labels, or mangle names."""
    owner = identity.owner.encode()[:40].decode(errors="ignore")  # It must fit in 256 bytes.
    marks = [identity.cluster_id, identity.name, owner, round(identity.created), identity.region]
    return json.dumps({"daskstack": marks, **more}, ensure_ascii=False)


def identity_in(item: dict[str, Any], place: Place, scope: str) -> Identity | None:
    with suppress(KeyError, ValueError, TypeError):
        if text := item.get("description") or item.get("annotations", {}).get("daskstack"):
            marks = json.loads(text)["daskstack"]
        else:
            fields = ("cluster-id", "name", "owner", "created", "region")
            marks = [item["labels"][f"daskstack-{field}"] for field in fields]
        cluster_id, name, owner, created, region = marks
        where = {"region": region, "project": place.project, "network": place.network}
        return Identity(cluster_id, name, "gcp", scope, owner, float(created), **where)
    return None


def group(identity: Identity, suffix: str) -> str:
    region = f"projects/{identity.project}/regions/{identity.region}"
    return f"{region}/instanceGroupManagers/{labels.cloud_name(identity)}{suffix}"


def machine_name(identity: Identity, host_name: str) -> str:
    return host_name.partition(".")[0].removeprefix(f"{labels.cloud_name(identity)}-")


def secret(identity: Identity, role: Role, pool: str = DEFAULT_POOL) -> str:
    """Name a secret. The role comes first, so one condition can deny workers schedulers' keys."""
    return f"daskstack-{role}-{identity.cluster_id}{Group(pool).suffix}"


def account(given: str, project: str) -> str:
    """Return the e-mail address of a service account, which may be given by its name alone."""
    return given if "@" in given else f"{given}@{project}.iam.gserviceaccount.com"


def shared_account(place: Place, title: str) -> str:
    """Name a shared account. An id has 30 characters at most, which is too few for a region."""
    return f"dask-shared-{hashlib.sha256(place.region.encode()).hexdigest()[:6]}-{title}"


def shared_network(place: Place) -> str:
    return f"{SHARED}-{place.region}"


def network_path(place: Place) -> str:
    """Return the path of the user's network, which may be in a shared VPC's host project."""
    if place.network == SHARED:
        return f"projects/{place.project}/global/networks/{shared_network(place)}"
    if "projects/" in place.network:
        return place.network[place.network.index("projects/") :]
    return f"projects/{place.project}/global/networks/{place.network}"


def network_project(place: Place) -> str:
    return network_path(place).split("/")[1]


def image_path(place: Place) -> str:
    return f"{place.region}-docker.pkg.dev/{place.project.replace(':', '/')}/{REPOSITORY}/dask"


def is_googles(registry: str) -> bool:
    """Return whether this host is Google's, and so may be sent a Google token."""
    return registry == "gcr.io" or registry.endswith((".gcr.io", "-docker.pkg.dev"))


def repository_of(image: str, project: str) -> tuple[str, str] | None:
    """Return an image's location and repository, if it is in this project's registry."""
    path = re.escape(project.replace(":", "/"))
    match = re.match(rf"([a-z0-9-]+)-docker\.pkg\.dev/{path}/([^/]+)/", image)
    return (match[1], match[2]) if match else None
