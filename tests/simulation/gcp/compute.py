"""Compute Engine: a store of resources, with instances that boot and groups that make them."""

import base64
import copy
import json
import re
import secrets
from datetime import UTC, datetime

from tests.simulation.gcp import catalogue
from tests.simulation.gcp.catalogue import last
from tests.simulation.gcp.console import PROJECT
from tests.simulation.gcp.discovery import GoogleError, invalid
from tests.simulation.gcp.instance import Instance

ROOT = "https://www.googleapis.com/compute/v1/"


def link(reference, project):
    if "projects/" not in reference:
        reference = f"projects/{project}/{reference}"
    return ROOT + reference[reference.index("projects/") :]


class NoCapacityError(Exception):
    def __init__(self, zone):
        message = f"The zone '{zone}' does not have enough resources available."
        super().__init__({"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": message})


def fingerprint():
    return base64.b64encode(secrets.token_bytes(8)).decode()


class Compute:
    """A method takes a call, and is named as the last part of its id, or as its last two."""

    def __init__(self, cloud):
        self.cloud, self.store = cloud, cloud.store
        self.operations, self.members = {}, {}

    def answer(self, call):
        collection, verb = call.method.split(".")[1:]
        if collection.endswith("Operations"):
            return self.operations[last(call.path.removesuffix("/wait"))] | {"status": "DONE"}
        try:
            result = (getattr(self, f"{collection}_{verb}", None) or getattr(self, verb))(call)
        except NoCapacityError as error:  # The call is accepted, and its operation fails.
            operation = self._operation(call)
            failure = {"httpErrorStatusCode": 503, "error": {"errors": [error.args[0]]}}
            self.operations[operation["name"]] = operation | failure
            return operation
        return self._operation(call) if result is None else result

    def _operation(self, call):
        name = f"operation-{secrets.token_hex(6)}"
        scope = re.match(r"projects/[^/]+/(global|\w+/[^/]+)", call.path)
        operation = {
            "name": name,
            "status": "RUNNING",
            "selfLink": f"{ROOT}{scope[0]}/operations/{name}",
        }
        if "/" in scope[1]:
            operation[scope[1].partition("s/")[0]] = ROOT + scope[0]
        target = f"{call.path}/{call.body['name']}" if call.method.endswith("insert") else call.path
        self.operations[name] = operation | {
            "targetLink": ROOT + target,
            "targetId": self.store.get(target, {}).get("id", "0"),
        }
        return self.operations[name]

    # Any resource.

    def get(self, call):
        return self.find(call.path)

    def find(self, path):
        if path not in self.store and last(path).isdigit():
            for item in self.store.values():
                if item.get("id") == last(path):
                    return item
        return self.cloud.find(path)

    def list(self, call):
        return self.cloud.page(call, "items", self.cloud.children(call.path))

    def aggregatedList(self, call):
        project, kind = call.path.split("/aggregated/")
        found = [
            i for p, i in self.store.items() if p.startswith(project) and p.split("/")[-2] == kind
        ]
        found = list(catalogue.offers(kind)) if kind.endswith("Types") else found
        matching = [item for item in found if _matches(item, call.query.get("filter"))]
        page = self.cloud.page(call, kind, matching)
        if self.cloud.unreachable:
            assert call.query.get("returnPartialSuccess"), "one zone's outage fails the whole list"
            page["unreachables"] = self.cloud.unreachable
        return {"items": {"scope": {kind: page.pop(kind)}, "empty": {"warning": {}}}} | page

    def insert(self, call):
        self.add(f"{call.path}/{call.body['name']}", call.body)

    def add(self, path, item):
        catalogue.check_name(item["name"])
        templated = item.get("properties", {}).get("networkInterfaces", [])
        for holder in (item, *item.get("networkInterfaces", []), *templated):
            for key in holder.keys() & {"network", "subnetwork"}:
                holder[key] = link(holder[key], path.split("/")[1])
                self.find(holder[key].removeprefix(ROOT))
        scope, where = path.split("/")[2:4]
        if scope != "global":
            item[scope[:-1]] = f"{ROOT}projects/{path.split('/')[1]}/{scope}/{where}"
        made = {"id": str(secrets.randbits(60)), "creationTimestamp": datetime.now(UTC).isoformat()}
        made |= {"selfLink": ROOT + path, "fingerprint": fingerprint()}
        return self.cloud.create(path, item | made)

    def patch(self, call):
        item = self.find(call.path)
        if call.body.get("fingerprint", item["fingerprint"]) != item["fingerprint"]:
            raise GoogleError(412, "conditionNotMet", "Invalid fingerprint.")
        _merge(item, call.sent | {"fingerprint": fingerprint()})

    def delete(self, call):
        item = self.find(call.path)
        for path, other in self.store.items():
            # An instance only remembers the template that it was made from.
            if other is not item and json.dumps(item["selfLink"]) in json.dumps(other):
                message = f"{call.path} is used by {path}"
                raise GoogleError(400, "resourceInUseByAnotherResource", message)
        del self.store[call.path]

    # What Google has.

    def networks_insert(self, call):
        self.insert(call)
        self.add_default_route(f"{call.path}/{call.body['name']}")

    def add_default_route(self, network):
        name, scope = f"default-route-{secrets.token_hex(4)}", network.partition("/networks/")[0]
        route = {"name": name, "network": network, "destRange": "0.0.0.0/0"}
        gateway = f"{ROOT}{scope}/gateways/default-internet-gateway"
        self.add(f"{scope}/routes/{name}", route | {"nextHopGateway": gateway})

    def networks_delete(self, call):
        ours = self.find(call.path)["selfLink"]
        routes = {p: r for p, r in self.store.items() if "/routes/" in p and r["network"] == ours}
        for path in routes:
            del self.store[path]
        try:
            self.delete(call)
        except GoogleError:
            self.store.update(routes)
            raise

    def images_getFromFamily(self, call):
        newer = "-newer" if "newer images" in self.cloud.faults else ""
        return self.images_get(call, f"{last(call.path)}-1{newer}")

    def images_get(self, call, name=None):
        name, project = name or last(call.path), call.path.split("/")[1]
        if project != "cos-cloud":
            return self.find(call.path)
        return {"name": name, "selfLink": f"{ROOT}projects/cos-cloud/global/images/{name}"}

    def zones_get(self, call):
        region = call.path.replace("zones", "regions")[:-2]
        return {"name": last(call.path), "selfLink": ROOT + call.path, "region": ROOT + region}

    diskTypes_get = zones_get

    def machineTypes_get(self, call):
        zone, name = call.path.split("/")[3::2]
        described = catalogue.describe(name)
        if not described or zone[-1] not in described[1]:
            raise GoogleError(404, "notFound", f"The resource '{call.path}' was not found")
        size = {"guestCpus": described[0], "memoryMb": catalogue.memory_mib(name)}
        return {"name": name, "selfLink": ROOT + call.path, "zone": zone} | size

    def machineTypes_list(self, call):
        offers = [o for o in catalogue.offers("machineTypes") if f"/{o['zone']}/" in call.path]
        return self.cloud.page(call, "items", offers, size=10)

    def regions_list(self, call):
        return {"items": [{"name": region} for region in catalogue.REGIONS]}

    def projects_get(self, call):
        return self.regions_get(call, ("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS"))

    def regions_get(self, call, metrics=catalogue.QUOTAS):
        none = "zero quota" in self.cloud.faults
        limits = {metric: 0 if none and "NVIDIA" in metric else 1e6 for metric in metrics}
        return {
            "name": last(call.path),
            "zones": [
                f"{ROOT}{call.path.replace('regions', 'zones')}-{letter}" for letter in "abc"
            ],
            "quotas": [{"metric": m, "limit": n, "usage": 0} for m, n in limits.items()],
        }

    # Instances.

    def instances_insert(self, call):
        self.launch(call.path.removesuffix("/instances"), call.body)

    def launch(self, zone, item):
        catalogue.check_machine(item)
        catalogue.check_policies(item, self.cloud.org_policies)
        if last(zone)[-1] not in catalogue.describe(last(item["machineType"]))[1]:
            raise invalid(f"{zone} has no {item['machineType']}")
        if not self._has_room(zone, item):
            raise NoCapacityError(zone)
        (disk,), (interface,) = item["disks"], item["networkInterfaces"]
        made = disk.pop("initializeParams")
        if not disk.get("autoDelete"):  # A destroy sweeps by label, which would hide that.
            self.cloud.violate(f"the disk of {item['name']} would stay after it")
        self.cloud.find_account(item["serviceAccounts"][0]["email"])
        stored = self.add(path := f"{zone}/instances/{item['name']}", item | {"status": "RUNNING"})
        described = {
            "sizeGb": made["diskSizeGb"],
            "type": made["diskType"],
            "sourceImage": made["sourceImage"],
            "name": item["name"],
            "labels": made["labels"],
        }
        disk["source"] = self.add(f"{zone}/disks/{item['name']}", described)["selfLink"]
        interface["network"] = self.find(interface["subnetwork"].removeprefix(ROOT))["network"]
        self.cloud.start(Instance(self.cloud, path, stored))

    def _has_room(self, zone, item):
        if names := item.get("reservationAffinity", {}).get("values"):
            return f"{zone}/reservations/{names[0]}" in self.store
        spot = item["scheduling"].get("provisioningModel") == "SPOT"
        return self.cloud.has_capacity(last(zone), last(item["machineType"]), spot)

    def getSerialPortOutput(self, call):
        machine = self.cloud.machines.get(self.find(call.path.removesuffix("/serialPort"))["id"])
        if not machine:
            raise GoogleError(400, "resourceNotReady", "The instance is not running")
        return {"contents": "".join(machine.console)}

    def instances_delete(self, call):
        self.remove_instance(self.find(call.path))

    def remove_instance(self, item):
        for disk in item["disks"]:
            if disk.get("autoDelete"):
                del self.store[disk["source"].removeprefix(ROOT)]
        del self.store[item["selfLink"].removeprefix(ROOT)]
        if machine := self.cloud.machines.get(item["id"]):
            self.cloud.destroy(machine)

    def instanceTemplates_insert(self, call):
        catalogue.check_machine(call.body["properties"])
        if not call.body["properties"].get("resourcePolicies"):  # Google leaves out what is empty.
            call.body["properties"].pop("resourcePolicies", None)
        self.insert(call)

    # Managed groups. A member is an instance's path, or only its name until it has a zone.

    def regionInstanceGroupManagers_insert(self, call):
        group = call.body
        catalogue.check_name(group["baseInstanceName"], 58)
        scheduling = self._template(group)["properties"]["scheduling"]
        deletes = scheduling.get("instanceTerminationAction") == "DELETE"
        if deletes and scheduling.get("preemptible"):
            raise invalid("Spot virtual machines with action DELETE cannot be used in a group")
        even = group["distributionPolicy"].get("targetShape", "EVEN") == "EVEN"
        flexible = group.get("instanceFlexibilityPolicy")
        if flexible and (even or group["updatePolicy"]["type"] == "PROACTIVE"):
            raise invalid("Instance flexibility needs another shape, and no proactive updates")
        if 0 < group["updatePolicy"]["maxUnavailable"]["fixed"] < len(self._zones(group)):
            raise invalid("maxUnavailable must be 0, or at least the number of zones")
        if not any(group.get("resourcePolicies", {}).values()):
            group.pop("resourcePolicies", None)
        status = {
            "isStable": True,
            "versionTarget": {"isReached": True},
            "allInstancesConfig": {},
            "stateful": {"perInstanceConfigs": {}},
        }
        self.add(path := f"{call.path}/{group['name']}", group | {"status": status})
        self.members[path] = {}
        self._resize(path, group.get("targetSize", 0))

    def regionInstanceGroupManagers_patch(self, call):
        patched = copy.deepcopy(self.find(call.path))
        _merge(patched, call.sent)
        zones = {zone for zone, _ in self._places(patched, self._template(patched)["properties"])}
        if {member.partition("/instances/")[0] for member in self.members[call.path]} - zones:
            raise invalid("The group has instances in a zone that lacks the new machine type")
        self.patch(call)

    def resize(self, call):
        self._resize(call.path.removesuffix("/resize"), int(call.query["size"]))

    def _resize(self, path, size):
        group, members = self.find(path), self.members[path]
        for member in list(members)[size:]:
            self._drop(path, member)
        while len(members) < size:
            member = f"{group['baseInstanceName']}-{secrets.token_hex(2)}"
            members[member] = {"template": self._template(group), "made": False}
        group.update(targetSize=size, fingerprint=fingerprint())

    def deleteInstances(self, call):
        group = self.find(path := call.path.rpartition("/")[0])
        for member in (each.removeprefix(ROOT) for each in call.body["instances"]):
            if member in self.members[path]:
                self._drop(path, member)
            elif not call.body.get("skipInstancesOnValidationError"):
                raise invalid(f"{member} is not in the group")
        group.update(targetSize=len(self.members[path]), fingerprint=fingerprint())

    def regionInstanceGroupManagers_delete(self, call):
        self._resize(call.path, 0)
        del self.store[call.path], self.members[call.path]

    def listManagedInstances(self, call):
        def describe(member, known):
            action = "NONE" if known["made"] else "CREATING"
            described = {"name": last(member), "currentAction": action}
            if "/" in member:
                described["instance"] = ROOT + member
            if item := self.store.get(member):
                described |= {"id": item["id"], "instanceStatus": item["status"]}
                if group.get("instanceFlexibilityPolicy", {}).get("instanceSelections"):
                    chosen = {"machineType": last(item["machineType"])}
                    described["propertiesFromFlexibilityPolicy"] = chosen
            if "error" in known:
                described["lastAttempt"] = {"errors": {"errors": [known["error"]]}}
            return described | {"version": {"instanceTemplate": known["template"]["selfLink"]}}

        group = self.find(path := call.path.rpartition("/")[0])
        if "lag" not in self.cloud.faults:  # With it, a new member is listed before it has a zone.
            self.keep_at_size()
        members = [describe(*member) for member in self.members[path].items()]
        return self.cloud.page(call, "managedInstances", members)

    def keep_at_size(self):
        for path, members in self.members.items():
            group = self.store[path]
            repairs = group["instanceLifecyclePolicy"]["defaultActionOnFailure"] == "REPAIR"
            for member, known in list(members.items()):
                if known["made"] and (member in self.store or not repairs):
                    continue
                used = [each.partition("/instances/")[0] for each in members if "/" in each]
                places = list(self._places(group, known["template"]["properties"], used))
                if group["distributionPolicy"].get("targetShape") == "ANY_SINGLE_ZONE":
                    places = [each for each in places if each[0] in used] or places
                # A member stays in the zone that it was first given.
                places = [each for each in places if member.startswith(each[0])] or places
                zone, item = next((p for p in places if self._has_room(*p)), places[0])
                del members[member]
                members[f"{zone}/instances/{last(member)}"] = known
                if "no capacity" in self.cloud.faults or not self._has_room(zone, item):
                    known["error"] = NoCapacityError(zone).args[0]
                elif len(self.cloud.machines) >= self.cloud.most_machines:
                    known["error"] = {"code": "QUOTA_EXCEEDED", "message": "Quota 'CPUS' exceeded."}
                else:
                    known.pop("error", None)
                    self.launch(zone, copy.deepcopy(item) | {"name": last(member)})
                    known["made"] = True

    def _places(self, group, properties, used=()):
        """Each zone and machine that the group may try: the best type, in the least used zone."""
        taken = [last(zone) for zone in used]
        selections = group.get("instanceFlexibilityPolicy", {}).get("instanceSelections", {})
        ranked = sorted(selections.values(), key=lambda selection: selection["rank"])
        for kind in [each["machineTypes"][0] for each in ranked] or [properties["machineType"]]:
            for zone in sorted(self._zones(group), key=taken.count):
                if zone[-1] in catalogue.describe(last(kind))[1]:
                    yield f"projects/{PROJECT}/zones/{zone}", properties | {"machineType": kind}

    def _zones(self, group):
        return sorted(last(each["zone"]) for each in group["distributionPolicy"]["zones"])

    def _drop(self, path, member):
        del self.members[path][member]
        if item := self.store.get(member):
            self.remove_instance(item)

    def _template(self, group):
        return self.find(link(group["versions"][0]["instanceTemplate"], "").removeprefix(ROOT))


def _merge(item, patch):
    """Apply a JSON merge patch."""
    for key, value in patch.items():
        if value is None:
            item.pop(key, None)
        elif isinstance(value, dict):
            _merge(item.setdefault(key, {}), value)
        else:
            item[key] = value


def _matches(item, condition):
    if not condition:
        return True
    field, wanted = re.fullmatch(r'([\w.-]+)(?::\*| = "(.*)")', condition).groups()
    found = item.get("labels", {}).get(field[7:]) if field.startswith("labels.") else item[field]
    return found is not None and wanted in (None, found)
