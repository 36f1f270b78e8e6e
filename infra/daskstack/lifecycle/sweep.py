"""Finds clusters by their labels alone, for when the state or its passphrase is lost."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from daskstack.backends import Resource, backend_for
from daskstack.contracts import Identity, timestamp
from daskstack.events import describe_duration


@dataclass(frozen=True)
class Found:
    identity: Identity
    resources: list[Resource]
    deadline: float | None

    @property
    def expired(self) -> bool:
        return bool(self.deadline and self.deadline < time.time())

    def summary(self) -> dict[str, Any]:
        identity = self.identity
        return {
            "cluster_id": identity.cluster_id,
            "name": identity.name,
            "target": identity.target,
            "owner": identity.owner,
            "created": timestamp(identity.created),
            "age": describe_duration(max(time.time() - identity.created, 0)),
            "deadline": timestamp(self.deadline),
            "expired": self.expired,
            "resources": [{"kind": r.kind, "id": r.id} for r in self.resources],
        }

    def delete(self) -> None:
        backend_for(self.identity.target).sweep(self.identity)


def search(target: str) -> list[Found]:
    backend = backend_for(target)
    by_cluster = defaultdict(list)
    for resource in backend.resources():
        by_cluster[resource.identity].append(resource)
    return [
        Found(identity, resources, backend.deadline(identity, resources))
        for identity, resources in sorted(by_cluster.items(), key=lambda item: item[0].created)
    ]
