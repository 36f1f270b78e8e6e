"""What a project's owner can see and do by hand. It shares no code with the product."""

import json

PROJECT, REGION = "simulated", "us-central1"
HOST_PROJECT = "shared-network"
_GLOBAL = f"projects/{PROJECT}/global"


class Console:
    def inventory(self):
        """All that the projects hold, whatever its labels."""
        with self.lock:
            paths = (path for path in self.store if "/versions/" not in path)
            things = {" ".join(path.split("/")[-2:]) for path in paths}
            return things | {
                f"grant {binding['role']} to {member} on {path}"
                for path, policy in self.policies.items()
                for binding in policy.get("bindings", [])
                for member in binding.get("members", [])
                if self._exists(member) or path.count("/") == 1  # Elsewhere they lapse with it.
            }

    def _exists(self, member):
        return any(path.endswith(f"/{member.partition(':')[2]}") for path in self.store)

    def unlabelled(self, key, value):
        """The machines and disks that lack this label."""
        parts = (p for p in self.store if p.split("/")[-2] in ("instances", "disks"))
        return [path for path in parts if self.store[path]["labels"].get(key) != value]

    def rights_of(self, machine):
        permissions = {"read": "storage.objects.get", "write": "storage.objects.create"}
        wanted = {
            f"{verb} {'records' if '-records-' in path else path[2:]}": (permission, path)
            for verb, permission in permissions.items()
            for path in self.store
            if path.startswith("b/")
        }
        for secret in self.children(f"projects/{PROJECT}/secrets"):
            role = secret["name"].split("-")[1]
            wanted[f"secret {role}"] = ("secretmanager.versions.access", secret["name"])
        held = {title for title, call in wanted.items() if self.allows(machine.email, *call)}
        return held | {"read public"}  # Here a public bucket needs no grant.

    def credentials(self, who):
        login = {"type": "authorized_user", "client_id": "x", "client_secret": "never-in-the-state"}
        (file := self.folder / f"{who}.json").write_text(json.dumps(login | {"refresh_token": who}))
        return {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}

    def create_repository(self):
        self.store[f"projects/{PROJECT}/locations/{REGION}/repositories/daskstack"] = {}
        return f"{REGION}-docker.pkg.dev/{PROJECT}/daskstack/dask"

    def expires(self, region, tag, days):
        """In Artifact Registry, a policy that keeps an image beats one that deletes it."""

        def applies(condition):
            older = int(condition.get("olderThan", "0s")[:-1]) / 86400
            newer = float(condition.get("newerThan", "infs")[:-1]) / 86400
            return older < days < newer and tag.startswith(
                tuple(condition.get("tagPrefixes", [""]))
            )

        repository = self.store[f"projects/{PROJECT}/locations/{region}/repositories/daskstack"]
        policies = repository["cleanupPolicies"].values()
        return {each["action"] for each in policies if applies(each["condition"])} == {"DELETE"}

    def create_buckets(self, *names):
        self.store.update({f"b/{name}": {} for name in names})

    def create_users_network(self, region=REGION, zone=None, way_out=True):
        """A shared VPC. Its subnet is in every zone."""
        network = f"projects/{HOST_PROJECT}/global/networks/theirs"
        subnet = f"projects/{HOST_PROJECT}/regions/{region}/subnetworks/data"
        if network not in self.store:
            self.compute.add(network, {"name": "theirs"})
            facts = {
                "network": network,
                "ipCidrRange": "172.30.0.0/20",
                "privateIpGoogleAccess": True,
            }
            self.compute.add(subnet, facts | {"name": "data"})
            # Its own rules must open nothing of the cluster's.
            rule = {
                "sourceRanges": ["0.0.0.0/0"],
                "allowed": [{"IPProtocol": "tcp"}],
                "priority": 1000,
                "name": "all",
                "network": network,
            }
            self.compute.add(f"projects/{HOST_PROJECT}/global/firewalls/all", rule)
        for route in self.children(f"projects/{HOST_PROJECT}/global/routes"):
            del self.store[route["selfLink"].partition("/v1/")[2]]
        if way_out:
            self.compute.add_default_route(network)
        return {"network": network, "subnets": "data"}

    def reserve(self, kind, zone):
        held = {"specificReservation": {"instanceProperties": {"machineType": kind}}}
        held["specificReservationRequired"] = True
        self.compute.add(
            f"projects/{PROJECT}/zones/{zone}/reservations/held", held | {"name": "held"}
        )
        return "held"

    def place_of(self, machine):
        return "/".join(machine.item[key].rpartition("/")[2] for key in ("zone", "machineType"))

    def add_earlier_subnet(self, network):
        """One whose name sorts before that of the network's first."""
        facts = {"network": network, "ipCidrRange": "172.30.16.0/20", "privateIpGoogleAccess": True}
        path = f"projects/{HOST_PROJECT}/regions/{REGION}/subnetworks/admin"
        self.compute.add(path, facts | {"name": "admin"})

    def add_strangers_firewall(self, beside, name, allowing=False):
        path = f"{_GLOBAL}/firewalls/{name}"
        rule = {"name": name, "network": self.machines[beside].network, "priority": 1000}
        if allowing:
            rule |= {"sourceRanges": ["0.0.0.0/0"], "allowed": [{"IPProtocol": "all"}]}
        self.compute.add(path, rule)
        return lambda: self.store.pop(path)

    def add_cloudprovider_instance(self):
        name, labels = "dask-1234-scheduler", {"container_vm": "dask-cloudprovider"}
        path = f"projects/{PROJECT}/zones/{REGION}-a/instances/{name}"
        self.compute.add(path, {"name": name, "labels": labels, "disks": []})
        return name

    def publish_newer_machine_images(self):
        self.faults.add("newer images")

    def delete_by_hand(self, id):
        with self.lock:
            if machine := self.machines.get(id):
                self.compute.remove_instance(machine.item)

    def remove_machines(self):
        with self.lock:
            self.compute.members.clear()
            for machine in list(self.machines.values()):
                self.destroy(machine)
            for path in [p for p in self.store if "/repositories/" not in p]:
                del self.store[path]
            self.policies.clear()
