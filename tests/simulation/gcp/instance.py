"""An instance of Container-Optimized OS."""

import time
from datetime import UTC, datetime

from tests.simulation import published
from tests.simulation.gateway import reply
from tests.simulation.gcp import catalogue
from tests.simulation.machine import FailureError, Machine


class Instance(Machine):
    units = ("gcr-online.target", "docker.service")

    def __init__(self, cloud, path, item):
        metadata = {each["key"]: each["value"] for each in item["metadata"]["items"]}
        (interface,), (account,) = item["networkInterfaces"], item["serviceAccounts"]
        outside = interface.get("accessConfigs")
        super().__init__(cloud, item["id"], metadata["user-data"], catalogue.gpus_of(item), outside)
        assert account["scopes"] == ["https://www.googleapis.com/auth/cloud-platform"]
        self.path, self.item, self.email = path, item, account["email"]
        self._disk = cloud.store[path.replace("/instances/", "/disks/")]
        self.host_name, self.network = item["name"], interface["network"]
        self.ships_logs = metadata.get("google-logging-enabled") == "true"
        self.open_ports, self._helpers, self._driver = [range(22, 23)], {}, []
        self.console, self.in_maintenance = [], False
        interface["networkIP"] = self.address
        if outside:
            outside[0]["natIP"] = self.public_address
        if catalogue.last(item["machineType"]).startswith("a3"):
            self.files = {f"/dev/disk/by-id/google-local-nvme-ssd-{n}": None for n in range(16)}
            self.files["/dev/md0"] = None

    @property
    def spot(self):
        return self.item["scheduling"].get("provisioningModel") == "SPOT"

    def hourly(self):
        bare = published.GCP[catalogue.last(self.item["machineType"])][self.spot]
        disk = int(self._disk["sizeGb"]) * published.GCP_DISKS[catalogue.last(self._disk["type"])]
        address = published.GCP_SPOT_ADDRESS if self.spot else published.ADDRESS
        return bare + disk / published.HOURS_A_MONTH + address * bool(self.public_address)

    def node_environment(self):
        metadata = {"GCE_METADATA_HOST": (address := self.cloud.inner_address)}
        return self.cloud.proxy(address) | metadata | {"REQUESTS_CA_BUNDLE": "/simulation.pem"}

    def metadata(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            return reply("", 403)
        account = {"email": self.email, "scopes": []}
        pages = {
            "instance/preempted": "TRUE" if self.notice else "FALSE",
            "instance/maintenance-event": self.in_maintenance * "TERMINATE_ON_HOST_MAINTENANCE",
            "instance/zone": self.path.partition("/instances/")[0],
            "universe/universe-domain": "googleapis.com",
        }
        token = {"access_token": "NODE", "expires_in": 3600}
        for name in ("default", self.email):
            pages[f"instance/service-accounts/{name}/"] = account
            pages[f"instance/service-accounts/{name}/token"] = token
            pages[f"instance/service-accounts/{name}/email"] = self.email
        path = request.path.removeprefix("/computeMetadata/v1/")
        return reply(pages[path]) if path in pages else reply("", 404)

    def run_iptables(self, *arguments):
        given = " ".join(arguments)
        assert given.startswith("-w -A INPUT -p tcp --dport ") and given.endswith(" -j ACCEPT")
        ends = arguments[6].split(":")
        self.open_ports.append(range(int(ends[0]), int(ends[-1]) + 1))

    def run_mdadm(self, _create, _device, _run, _level, count, *disks):
        assert count == f"--raid-devices={len(disks)}" and set(disks) <= set(self.files)

    def run_docker_credential_gcr(self, _verb, _option, registry):
        if not self.context["home"].startswith(("/var/", "/home/")):
            raise FailureError("read-only file system")
        self._helpers[self.context["home"]] = registry

    def run_cos_extensions(self, *arguments):
        assert arguments[:2] == ("install", "gpu") and self.gpus
        self._driver.append("installed")

    def run_mount(self, *arguments):
        super().run_mount(*arguments)
        if "/var/lib/nvidia" in arguments:
            self._driver += [word for word in arguments if word in ("--bind", "remount,exec")]

    def can_execute_in(self, folder):
        """Only a bind mount can lift the noexec of /var."""
        wanted = [("--bind", folder, folder), ("-o", "remount,exec", folder)]
        return [mount for mount in self.mounts if mount in wanted] == wanted

    def driver_folder(self, options):
        gpus = (f"/dev/nvidia{n}" for n in range(self.gpus))
        devices = {"/dev/nvidiactl", "/dev/nvidia-uvm", *gpus}
        mounts = {f"/var/lib/nvidia/{part}:/usr/local/nvidia/{part}" for part in ("lib64", "bin")}
        ready = self._driver == ["installed", "--bind", "remount,exec"] and not options.runtime
        wired = devices <= set(options.device) and mounts <= set(options.volume)
        found = any(e.startswith("LD_LIBRARY_PATH=/usr/local/nvidia/lib64") for e in options.env)
        return ready and wired and found and "/usr/local/nvidia/bin"

    def may_pull(self, image, logged_in):
        host, project, repository, *_ = [*image.split("/"), ""]
        if not host.endswith("-docker.pkg.dev"):
            return True
        location = f"projects/{project}/locations/{host.removesuffix('-docker.pkg.dev')}"
        path = f"{location}/repositories/{repository}"
        helped = self._helpers.get(self.context["home"]) == host
        permission = "artifactregistry.repositories.downloadArtifacts"
        return helped and self.cloud.permit(self, permission, path)

    def could_boot(self, image):
        self.context, self._helpers = {"home": "/var"}, {"/var": image.partition("/")[0]}
        self._log({"cos.googleapis.com/container_name": self.host_name, "message": "boot"})
        return self.may_pull(image, logged_in=True) and not self.cloud.violations

    def log_sink(self, options):
        assert not options.log_driver
        return lambda line: self._log(
            {"cos.googleapis.com/container_name": options.name, "message": line}
        )

    def journal(self, unit, line):
        if "console" in unit.get("StandardOutput", ""):
            self.console.append(f"[   12.3] {unit['SyslogIdentifier']}[700]: {line}\r\n")
        if unit.get("SyslogLevel") in ("warning", "err"):
            source = {"_HOSTNAME": self.host_name, "SYSLOG_IDENTIFIER": unit["SyslogIdentifier"]}
            self._log(source | {"MESSAGE": line})

    def _log(self, payload):
        cloud = self.cloud
        with cloud.lock:
            project = self.path.partition("/zones/")[0]
            ships = self.ships_logs and self.alive and "logs dropped" not in cloud.faults
            if ships and cloud.permit(self, "logging.logEntries.create", project):
                stamp = datetime.fromtimestamp(time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                id = str(len(cloud.entries))
                cloud.entries.append({"timestamp": stamp, "insertId": id, "jsonPayload": payload})

    def powered_off(self):
        with self.cloud.lock:
            self.item["status"] = "TERMINATED"
            self.cloud.destroy(self)
