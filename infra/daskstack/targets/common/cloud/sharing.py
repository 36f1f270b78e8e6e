"""Finds the network and the identity that an account's clusters share."""

from abc import abstractmethod

from daskstack.model.cluster import Part
from daskstack.targets.common.cloud.inventory import Inventory, Tier
from daskstack.targets.common.cloud.settings import CloudSpec
from daskstack.targets.common.protocol import Sharing


class CloudSharing(Sharing):
    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self.place = inventory, inventory.place

    @abstractmethod
    def network(self) -> str:
        """Return the shared network as `network` would name it, or "" if there is none."""

    @abstractmethod
    def roles(self) -> dict[str, str]:
        """Return the shared roles as `identity` would name them, or {} if there are none."""

    def parts(self, spec: CloudSpec) -> dict[Part, bool]:
        finders = {Part.NETWORK: self.network, Part.IDENTITY: self.roles}
        return {part: bool(finders[part]()) for part in spec.share}

    def running(self) -> list[str]:
        return sorted({its.identity.name for _, its in self.inventory.find(None, [Tier.MACHINES])})

    def possible_users(self, part: Part) -> list[str]:
        names, owners = {}, set()
        for kind, resource in self.inventory.find(None):
            names[resource.identity.cluster_id] = resource.identity.name
            if kind.may_be_hidden if part == Part.IDENTITY else kind.name == "network":
                owners.add(resource.identity.cluster_id)
        return sorted(name for id, name in names.items() if id not in owners)
