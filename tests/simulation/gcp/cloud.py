"""Google Cloud: who is calling, whether they may, the firewall, and jobs that fire."""

import copy
import json
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import yaml
from werkzeug.datastructures import MultiDict

from tests.harness import ROOT
from tests.simulation.cloud import Cloud
from tests.simulation.delays import GRANT_SECONDS
from tests.simulation.gateway import reply
from tests.simulation.gcp import discovery, network
from tests.simulation.gcp.compute import Compute
from tests.simulation.gcp.console import PROJECT, REGION, Console
from tests.simulation.gcp.discovery import GoogleError
from tests.simulation.gcp.instance import Instance
from tests.simulation.gcp.objects import OBJECTS, Objects
from tests.simulation.gcp.services import Services

DEPLOYER_ROLE = ROOT / "docs/gcp-deployer-role.yaml"
PREDEFINED_ROLES = {
    "roles/logging.logWriter": ["logging.logEntries.create"],
    "roles/compute.instanceAdmin.v1": ["compute.*"],
    "roles/secretmanager.secretAccessor": ["secretmanager.versions.access"],
    "roles/artifactregistry.reader": ["artifactregistry.repositories.downloadArtifacts"],
    "roles/storage.objectViewer": ["storage.objects.get"],
    "roles/storage.objectUser": ["storage.objects.*"],
}
_VERBS = {
    "insert": "create",
    "aggregatedList": "list",
    "listManagedInstances": "list",
    "wait": "get",
    "batchGet": "get",
    "resume": "enable",
    **dict.fromkeys(["patch", "resize", "deleteInstances"], "update"),
}
_RENAMED = {
    "storage.buckets.getStorageLayout": "storage.objects.list",
    "orgpolicy.policies.getEffectivePolicy": "orgpolicy.policy.get",
    "resourcemanager.projects.getEffectiveOrgPolicy": "orgpolicy.policy.get",
    "logging.entries.list": "logging.logEntries.list",
    "secretmanager.secrets.addVersion": "secretmanager.versions.add",
}


@dataclass
class Call:
    method: str
    path: str
    query: MultiDict
    body: dict
    sent: dict  # The body with its nulls, which a patch needs.


class Gcp(Console, Cloud):
    name = "gcp"
    provider = "terraform-provider-google=7.33.0"
    host_programs = ("iptables", "mdadm", "docker-credential-gcr", "cos-extensions")
    region = REGION

    def __init__(self):
        super().__init__()
        self.store, self.policies, self.entries, self._fired = {}, {}, [], set()
        self.compute, self.services = Compute(self), Services(self)
        self.objects = Objects(self)

    def reset(self):
        super().reset()
        self.switched_off, self.org_policies, self.unreachable = set(), {}, []
        self.upload_faults = []  # The statuses with which the next uploads fail.
        self.deployer_role = yaml.safe_load(DEPLOYER_ROLE.read_text())["includedPermissions"]

    def slow_down(self):
        with self.lock:
            self._past_policies = [(0, copy.deepcopy(self.policies))]  # With when each was seen.
            super().slow_down()

    def environment(self):
        nowhere = {"GCE_METADATA_HOST": "127.0.0.1:9", "CLOUDSDK_CONFIG": str(self.folder)}
        project = {"GOOGLE_CLOUD_PROJECT": PROJECT}
        return super().environment() | self.credentials("DEPLOYER") | nowhere | project

    # The store.

    def find(self, path):
        if path not in self.store:
            raise GoogleError(404, "notFound", f"The resource '{path}' was not found")
        return self.store[path]

    def find_account(self, email):
        return self.find(f"projects/{PROJECT}/serviceAccounts/{email}")

    def children(self, path):
        return [item for key, item in self.store.items() if key.rpartition("/")[0] == path]

    def create(self, path, item):
        if path in self.store:
            raise GoogleError(409, "alreadyExists", f"The resource '{path}' already exists")
        self.store[path] = item
        return item

    def page(self, call, key, items, size=None):
        start = int(call.query.get("pageToken") or call.body.get("pageToken") or 0)
        end = start + (size or self.page_size)
        return {key: items[start:end]} | ({"nextPageToken": str(end)} if end < len(items) else {})

    # Calls.

    def has_host(self, host):
        service = host.removesuffix(".googleapis.com")
        return service in (*discovery.SERVICES, "oauth2") or host.endswith("-docker.pkg.dev")

    def answer(self, request, machine):
        if request.path.startswith("/computeMetadata/") or (machine and request.path == "/"):
            answer = machine.metadata(request)
            answer.headers["Metadata-Flavor"] = "Google"
            return answer
        if request.host.endswith("-docker.pkg.dev"):
            return self._artifact_registry(request, machine)
        if request.host == "oauth2.googleapis.com":
            if (who := request.form["refresh_token"]) == "EXPIRED":
                refused = {"error": "invalid_grant", "error_description": "Token has expired"}
                return reply(refused, 400)
            return reply({"access_token": who, "expires_in": 3600, "token_type": "Bearer"})
        caller = machine or request.authorization.token
        if not machine and "credentials expired" in self.faults:
            return reply(GoogleError(401, "authError", "Invalid Credentials").body(), 401)
        if (payer := request.headers.get("X-Goog-User-Project", PROJECT)) != PROJECT:
            details = [
                {"reason": "SERVICE_DISABLED", "metadata": {"consumer": f"projects/{payer}"}}
            ]
            return reply(
                GoogleError(403, "accessNotConfigured", "Off", details=details).body(), 403
            )
        if request.host == "storage.googleapis.com" and (found := OBJECTS.match(request.path)):
            with self.lock:
                try:
                    return self.objects.answer(
                        request, partial(self._authorize, caller), *found.groups()
                    )
                except GoogleError as error:
                    return reply(error.body(), error.code)
        body = json.loads(request.get_data() or "{}")
        service = request.host.partition(".")[0]
        with self.lock:
            try:
                found = self.call(caller, service, request.method, request.path, request.args, body)
                if request.path.startswith("/compute/beta/"):  # Its links name the version too.
                    found = json.loads(json.dumps(found).replace("/compute/v1/", "/compute/beta/"))
                return reply(found)
            except GoogleError as error:
                if error.reason == "invalid":
                    self.violate(f"{request.method} {request.url}: {error.message}")
                return reply(error.body(), error.code)

    def call(self, caller, service, verb, path, query, body):
        method = discovery.check(service, verb, path[1:], query, body)
        resource = re.sub(r"^/(compute/|storage/)?(v\d|beta)/|:\w+$", "", path)
        sent = json.loads(json.dumps(body).replace("/compute/beta/", "/compute/v1/"))
        body = _without_nulls(sent)
        resource = resource.removesuffix("/iam") if service == "storage" else resource
        if service in self.switched_off:
            message = f"{service} has not been used in this project"
            raise GoogleError(403, "accessNotConfigured", message)
        if self.is_throttled():
            raise GoogleError(429, "rateLimitExceeded", "Rate Limit Exceeded")
        if service == "storage" and resource != "b":
            self.find(resource)  # Cloud Storage says that a bucket does not exist, whoever asks.
        for permission in _permissions(method, body):
            self._authorize(caller, permission, resource)
        api = self.compute if service == "compute" else self.services
        return api.answer(Call(method, resource, query, body, sent))

    def _artifact_registry(self, request, machine):
        """As the real one, it trades a password for a token."""
        if request.path == "/v2/token":
            user, password = request.authorization.username, request.authorization.password
            return reply(
                {"token": f"{password}.{time.time_ns()}"},
                200 if user == "oauth2accesstoken" else 401,
            )
        challenge = {"WWW-Authenticate": f'Bearer realm="https://{request.host}/v2/token"'}
        if not request.authorization or request.authorization.type != "bearer":
            return reply("", 401, **challenge)
        verb = "download" if request.method in ("GET", "HEAD") else "upload"
        _, _, project, repository, *_ = request.path.split("/")
        region = request.host.removesuffix("-docker.pkg.dev")
        path = f"projects/{project}/locations/{region}/repositories/{repository}"
        try:
            permission = f"artifactregistry.repositories.{verb}Artifacts"
            self._authorize(machine or request.authorization.token.split(".")[0], permission, path)
        except GoogleError:
            return reply({"errors": [{"code": "DENIED"}]}, 403)
        if path not in self.store:
            return reply({"errors": [{"code": "NAME_UNKNOWN"}]}, 404)
        if request.method == "PATCH" and "Content-Range" in request.headers:
            return reply("Artifact Registry takes no chunked upload.", 405)
        if request.method == "PUT" and self.upload_faults:
            return reply("", self.upload_faults.pop(), **challenge)
        return self.registry.forward(request)

    # Permissions.

    def _authorize(self, caller, permission, resource):
        if isinstance(caller, Instance):
            down = self.faults & {"cloud unreachable", "pool unreachable"}
            if down and permission.startswith("compute"):
                raise GoogleError(412, "conditionNotMet", "The simulated cloud is down")
            allowed = self.permit(caller, permission, resource)
        elif caller == "ADMIN":
            allowed = True
        elif "@" in caller:
            allowed = self._judge(caller, permission, resource)
        else:
            self._record_deployer(permission)
            allowed = caller != "ANOTHER" and self.deployer_may(permission)
        if not allowed:
            raise GoogleError(403, "forbidden", f"Permission '{permission}' denied on '{resource}'")

    def _record_deployer(self, permission):
        self.record_deployers_call(permission)
        if permission not in self.deployer_role and permission not in self.forgone:
            self.violate(f"the deployer's role lacks {permission}")

    def deployer_may(self, permission):
        denied = any(fnmatchcase(permission, pattern) for pattern in self.denied)
        return permission in self.deployer_role and not denied

    def permit(self, machine, permission, resource):
        if not machine.alive or self.lags(machine.born):
            return False
        with self.lock:
            if not network.reaches_google(self.store, machine):
                self.violate(f"{machine.host_name} has no way to reach Google")
                return False
        if self.delays and not self.allows(machine.email, permission, resource, self._arrived()):
            return False
        arrived = "slow permissions" not in self.faults or time.time() > machine.born + 15
        return arrived and self._judge(machine.email, permission, resource)

    def _arrived(self):
        """The policies as Google's services know them, some time after they were set."""
        known = time.time() - GRANT_SECONDS["gcp"]
        return next(policies for since, policies in self._past_policies[::-1] if since < known)

    def _judge(self, email, permission, resource):
        if not permission.startswith("logging"):
            self.calls.append((email, permission))
        if not (allowed := self.allows(email, permission, resource)):
            self.violate(f"{email} may not {permission} on {resource}")
        return allowed

    def allows(self, email, permission, resource, policies=None):
        def grants(binding):
            role = binding["role"]
            custom = self.store.get(role, {}).get("includedPermissions", [])
            included = PREDEFINED_ROLES.get(role) or custom
            named = any(fnmatchcase(permission, each) for each in included)
            return named and _holds(binding, resource)

        return any(
            f"serviceAccount:{email}" in binding.get("members", []) and grants(binding)
            for path, policy in (self.policies if policies is None else policies).items()
            if f"{resource}/".startswith(f"{path}/")
            for binding in policy.get("bindings", [])
        )

    def admits(self, source, machine, port):
        with self.lock:
            return not machine.alive or network.admits(self.store, source, machine, port)

    def tick(self):
        with self.lock:
            if self.delays and self.policies != self._past_policies[-1][1]:
                self._past_policies.append((time.time(), copy.deepcopy(self.policies)))
            self.compute.keep_at_size()
            for path in [path for path, item in self.store.items() if self._has_expired(item)]:
                self.services.delete(Call("", path, MultiDict(), {}, {}))
            for job in [job for path, job in self.store.items() if "/jobs/" in path]:
                if job["state"] == "ENABLED" and self._is_due(job):
                    self._fire(job["httpTarget"])

    def _has_expired(self, secret):
        when = secret.get("expireTime")
        return when and datetime.fromisoformat(when).timestamp() < time.time() + self.clock_skew

    def _fire(self, target):
        address, caller = urlsplit(target["uri"]), target["oauthToken"]["serviceAccountEmail"]
        service, query = address.hostname.partition(".")[0], MultiDict(parse_qsl(address.query))
        try:
            self.call(caller, service, target["httpMethod"], address.path, query, {})
        except GoogleError as error:
            assert error.code in (403, 404), error.message  # A refusal is a violation already.

    def _is_due(self, job):
        assert job["timeZone"] == "Etc/UTC"
        first, _, last = job["schedule"].split()[0].partition("-")
        if last and int(first) >= int(last):
            self.violate(f"a range must start below its end: {job['schedule']}")
        minute, hour, day, month = (int(x.partition("-")[0]) for x in job["schedule"].split()[:4])
        since = datetime.fromtimestamp(time.time() - 3600, UTC)
        times = (datetime(since.year + n, month, day, hour, minute, tzinfo=UTC) for n in (0, 1))
        when = next(each for each in times if each > since).timestamp()
        due = when < time.time() + self.clock_skew and (job["name"], when) not in self._fired
        if due:
            self._fired.add((job["name"], when))
        return due


def _permissions(method, body):
    """A method's own permission, and those that Google checks inside it."""
    if method.endswith(("testIamPermissions", "skus.list")):
        return
    yield _permission(method)
    text = json.dumps(body)
    if '"serviceAccounts"' in text or '"serviceAccountEmail"' in text:
        yield "iam.serviceAccounts.actAs"
    if method in ("compute.firewalls.insert", "compute.subnetworks.insert"):
        yield "compute.networks.updatePolicy"
    if '"instanceTemplate"' in text:
        yield from ("compute.instanceTemplates.useReadOnly", "compute.instances.create")
    if method == "compute.instances.insert":
        yield from ("compute.disks.create", "compute.disks.setLabels", "compute.subnetworks.use")
        yield from ["compute.subnetworks.useExternalIp"] * ('"accessConfigs": [{' in text)
        yield from (f"compute.instances.set{what}" for what in ("Labels", "Metadata", "Tags"))
        yield from ("compute.instances.setServiceAccount", "compute.images.useReadOnly")


def _permission(method):
    service, *_, collection, verb = method.split(".")
    collection = re.sub(r"^regionI", "i", collection)
    service = service.replace("cloudresourcemanager", "resourcemanager")
    name = f"{service}.{collection}.{_VERBS.get(verb, verb)}"
    return _RENAMED.get(name, name)


def _holds(binding, resource):
    if not (condition := binding.get("condition")):
        return True
    expression = condition["expression"]
    if match := re.fullmatch(r'resource\.name\.extract\("(.+){\w+}"\) != ""', expression):
        return match[1] in resource
    return resource.endswith(re.fullmatch(r'resource\.name\.endsWith\("(.+)"\)', expression)[1])


def _without_nulls(value):
    """The provider sends `[null]` for an empty list, and crashes if that comes back."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
