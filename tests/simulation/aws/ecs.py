"""ECS on Fargate, as its API reference and guide describe it, in one account and region.

It replaces moto's, whose services start no tasks and whose deletes never refuse. A method that is
named after an operation answers it.
"""

import time
from datetime import UTC, datetime

from tests.simulation.aws.refusal import refusal
from tests.simulation.aws.services import Service
from tests.simulation.aws.task import ARN, Task, market

# In GiB, by CPUs.
_SIZES = {1: (2, 8, 1), 2: (4, 16, 1), 4: (8, 30, 1), 8: (16, 60, 4), 16: (32, 120, 8)}
_NO_CAPACITY = "Capacity is unavailable at this time. Please try again later or in a different availability zone"  # noqa: E501
_NO_QUOTA = "You've reached the limit on the number of vCPUs you can run concurrently"


class Ecs:
    def __init__(self, cloud):
        self.cloud = cloud
        self.clusters, self.definitions, self.services, self.tasks = {}, {}, {}, {}

    def now(self):
        """Frozen tasks renew no protection and heed no signal, so skipped time counts for them."""
        frozen = "cloud unreachable" in self.cloud.faults or not self.cloud.boots
        return time.time() + self.cloud.clock_skew * frozen

    def tick(self):
        for task in list(self.tasks.values()):
            task.advance(self.now())
        for service in self.services.values():
            service.keep(self.now())

    def holdings(self):
        definitions = self.definitions.items()
        return {
            "ECS cluster": [n for n, its in self.clusters.items() if its["status"] == "ACTIVE"],
            "service": [its.name for its in self.services.values() if its.status != "INACTIVE"],
            "task": [id for id, its in self.tasks.items() if its.status != "STOPPED"],
            "definition": [n for n, its in definitions if its["status"] != "DELETE_IN_PROGRESS"],
        }

    def clear(self):
        for task in self.tasks.values():
            self.cloud.destroy(task)
            task.detach()
        for table in (self.clusters, self.definitions, self.services, self.tasks):
            table.clear()

    def __getattr__(self, operation):
        raise AssertionError(f"the simulated ECS lacks {operation}")

    def _page(self, call, key, items):
        end = (start := int(call.params.get("nextToken", 0))) + self.cloud.page_size
        return {key: items[start:end], "nextToken": str(end) if end < len(items) else None}

    # Clusters.

    def _cluster(self, call):
        name = _last(call.params["cluster"])
        if self.clusters.get(name, {}).get("status") != "ACTIVE":
            raise refusal("ClusterNotFoundException", "Cluster not found.")
        return name

    def CreateCluster(self, call):
        name, settings = (
            call.params["clusterName"],
            [{"name": "containerInsights", "value": "disabled"}],
        )
        made = {"clusterArn": f"{ARN}:cluster/{name}", "status": "ACTIVE", "settings": settings}
        self.clusters[name] = {"capacityProviders": []} | made | call.params
        return {"cluster": self.clusters[name]}

    def PutClusterCapacityProviders(self, call):
        (cluster := self.clusters[self._cluster(call)]).update(call.params)
        return {"cluster": cluster}

    def ListClusters(self, call):
        active = [its["clusterArn"] for its in self.clusters.values() if its["status"] == "ACTIVE"]
        return self._page(call, "clusterArns", active)

    def DescribeClusters(self, call):
        found = filter(None, map(self.clusters.get, map(_last, call.params["clusters"])))
        return {"clusters": [_tagged(call, each, each.get("tags")) for each in found]}

    def DeleteCluster(self, call):
        name = self._cluster(call)
        if any(s.cluster == name and s.status != "INACTIVE" for s in self.services.values()):
            raise refusal("ClusterContainsServicesException", "Services are active.")
        if any(t.cluster == name and t.status != "STOPPED" for t in self.tasks.values()):
            raise refusal("ClusterContainsTasksException", "Tasks are active.")
        self.clusters[name]["status"] = "INACTIVE"
        return {"cluster": self.clusters[name]}

    # Task definitions.

    def definition(self, name):
        if _last(name) not in self.definitions:
            raise refusal("ClientException", "Unable to describe task definition.")
        return self.definitions[_last(name)]

    def RegisterTaskDefinition(self, call):
        given = call.params
        least, most, step = _SIZES.get(int(given["cpu"]) / 1024, (1, 0, 1))
        if int(given["memory"]) / 1024 not in range(least, most + 1, step):
            raise refusal("ClientException", "No Fargate configuration exists for given values.")
        (container,) = given["containerDefinitions"]
        logging = container.get("logConfiguration", {}).get("options")
        storage = given.get("ephemeralStorage", {}).get("sizeInGiB", 21)
        rules = {
            "Fargate only supports network mode awsvpc": given.get("networkMode") == "awsvpc",
            "Storage is 21 to 200 GiB": 21 <= storage <= 200,
            "The stop timeout must be at most 120": container.get("stopTimeout", 30) <= 120,
            "Logs need a stream prefix": not logging or "awslogs-stream-prefix" in logging,
            "Logs need an execution role": not logging or "executionRoleArn" in given,
        }
        for rule in (rule for rule, is_kept in rules.items() if not is_kept):
            raise refusal("ClientException", rule)
        number = 1 + sum(its["family"] == given["family"] for its in self.definitions.values())
        name = f"{given['family']}:{number}"
        made = {"taskDefinitionArn": f"{ARN}:task-definition/{name}", "revision": number}
        self.definitions[name] = (
            given | made | {"status": "ACTIVE", "registeredAt": datetime.now(UTC)}
        )
        return {"taskDefinition": self.definitions[name], "tags": given.get("tags")}

    def DescribeTaskDefinition(self, call):
        found = self.definition(call.params["taskDefinition"])
        return _tagged(call, {"taskDefinition": found}, found.get("tags"))

    def ListTaskDefinitionFamilies(self, call):
        families = {its["family"] for its in self.definitions.values()}
        prefix = call.params["familyPrefix"]
        return self._page(call, "families", sorted(f for f in families if f.startswith(prefix)))

    def ListTaskDefinitions(self, call):
        """Here the prefix must be a family's whole name."""
        family, status = call.params.get("familyPrefix"), call.params.get("status", "ACTIVE")
        found = [
            its["taskDefinitionArn"]
            for its in self.definitions.values()
            if its["status"] == status and family in (None, its["family"])
        ]
        return self._page(call, "taskDefinitionArns", found)

    def DeregisterTaskDefinition(self, call):
        found = self.definition(call.params["taskDefinition"])
        if found["status"] == "DELETE_IN_PROGRESS":
            message = "The task definition could not be deregistered because it is in the process of being deleted"  # noqa: E501
            raise refusal("ClientException", message)
        found.update(status="INACTIVE", tags=[])
        return {"taskDefinition": found}

    def DeleteTaskDefinitions(self, call):
        (found,) = map(self.definition, call.params["taskDefinitions"])
        if found["status"] == "ACTIVE":
            return {
                "failures": [{"reason": "The specified task definition is still in ACTIVE status."}]
            }
        found["status"] = "DELETE_IN_PROGRESS"
        return {"taskDefinitions": [found], "failures": []}

    # Tasks.

    def shortage(self, request):
        """Return why Fargate would not start this task now, if it would not."""
        (subnet, *_) = request["networkConfiguration"]["awsvpcConfiguration"]["subnets"]
        zone = self.cloud.backend("ec2").get_subnet(subnet).availability_zone
        spot = market(request) == "FARGATE_SPOT"
        if not self.cloud.has_capacity(zone, "fargate", spot):
            return _NO_CAPACITY
        used = sum(task.cpus for task in self.tasks.values() if task.alive and task.spot == spot)
        needed = int(self.definition(request["taskDefinition"])["cpu"]) / 1024
        return _NO_QUOTA if used + needed > self.cloud.fargate_cpus else None

    def launch(self, cluster, request, tags, service=None):
        definition = self.definition(request["taskDefinition"])
        task = Task(self.cloud, cluster, definition, request, tags, service)
        self.tasks[task.id] = task
        self.cloud.start(task)
        return task

    def _check_launch(self, cluster, request):
        if self.definition(request["taskDefinition"])["status"] != "ACTIVE":
            raise refusal("InvalidParameterException", "TaskDefinition is inactive")
        if market(request) not in (None, *self.clusters[cluster]["capacityProviders"]):
            raise refusal("InvalidParameterException", "The cluster lacks that capacity provider.")
        assert bool(market(request)) != (request.get("launchType") == "FARGATE")

    def RunTask(self, call):
        self._check_launch(cluster := self._cluster(call), request := call.params)
        if reason := self.shortage(request):
            return {"tasks": [], "failures": [{"reason": reason}]}
        tags = self.definition(request["taskDefinition"]).get("tags")
        propagated = tags if request.get("propagateTags") == "TASK_DEFINITION" else None
        task = self.launch(cluster, request, request.get("tags") or propagated or [])
        return {"tasks": [task.described()], "failures": []}

    def _known(self, call):
        cluster = self._cluster(call)
        return [
            t for t in self.tasks.values() if t.cluster == cluster and not self.cloud.lags(t.born)
        ]

    def ListTasks(self, call):
        given = call.params
        service = self._service(call, given["serviceName"]) if "serviceName" in given else None
        found = [
            task.arn
            for task in self._known(call)
            if bool(task.stopped) == (given.get("desiredStatus") == "STOPPED")
            if service in (None, task.service)
            if given.get("family") in (None, task.definition["family"])
        ]
        return self._page(call, "taskArns", found)

    def DescribeTasks(self, call):
        ids = list(map(_last, call.params["tasks"]))
        assert 0 < len(ids) <= 100
        found = [task for task in self._known(call) if task.id in ids]
        return {"tasks": [_tagged(call, task.described(), task.tags) for task in found]}

    def StopTask(self, call):
        self._cluster(call)
        if not (task := self.tasks.get(_last(call.params["task"]))):
            raise refusal("InvalidParameterException", "The referenced task was not found.")
        task.stop("UserInitiated", call.params.get("reason", "Task stopped by user"))
        task.tags = []
        if task.service and task.service.has_reacted:
            task.service.changed = time.time()
        return {"task": task.described()}

    def UpdateTaskProtection(self, call):
        (task,) = (self.tasks[_last(arn)] for arn in call.params["tasks"])
        if not task.service or task.stopped:
            return {"failures": [{"arn": task.arn, "reason": "TASK_NOT_VALID"}]}
        others = [
            t for t in task.service.tasks() if t is not task and t.protected_until > self.now()
        ]
        is_superseded = task.deployment != task.service.deployment  # Users report this.
        if is_superseded or len(others) >= task.service.request["desiredCount"]:
            return {"failures": [{"arn": task.arn, "reason": "DEPLOYMENT_BLOCKED"}]}
        minutes = call.params.get("expiresInMinutes", 120)
        assert 1 <= minutes <= 2880
        task.protected_until = time.time() + 60 * minutes if call.params["protectionEnabled"] else 0
        return {"protectedTasks": [{"taskArn": task.arn}], "failures": []}

    # Services.

    def _service(self, call, name):
        if not (found := self.services.get((self._cluster(call), _last(name)))):
            raise refusal("ServiceNotFoundException", "Service not found.")
        return found

    def CreateService(self, call):
        self._check_launch(cluster := self._cluster(call), request := call.params)
        before = self.services.get(key := (cluster, request["serviceName"]))
        if before and before.status != "INACTIVE":
            raise refusal(
                "InvalidParameterException", "Unable to Start a service that is still Draining."
            )
        rebalances = request.get("availabilityZoneRebalancing", "ENABLED") == "ENABLED"
        if rebalances and request["deploymentConfiguration"]["maximumPercent"] <= 100:
            raise refusal(
                "InvalidParameterException", "Rebalancing needs a maximumPercent over 100."
            )
        if set(request["deploymentConfiguration"].values()) == {100}:
            raise refusal("InvalidParameterException", "Both percentages cannot be 100.")
        self.services[key] = Service(self, cluster, request)
        return {"service": self.services[key].described()}

    def ListServices(self, call):
        cluster = self._cluster(call)
        active = [
            s.arn for s in self.services.values() if (s.cluster, s.status) == (cluster, "ACTIVE")
        ]
        return self._page(call, "serviceArns", active)

    def DescribeServices(self, call):
        cluster, names = self._cluster(call), map(_last, call.params["services"])
        found = [self.services[cluster, name] for name in names if (cluster, name) in self.services]
        missing = [] if found else [{"reason": "MISSING"}]
        return {
            "services": [_tagged(call, s.described(), s.tags) for s in found],
            "failures": missing,
        }

    def UpdateService(self, call):
        if (service := self._service(call, call.params["service"])).status != "ACTIVE":
            raise refusal("ServiceNotActiveException", "Service was not ACTIVE.")
        if "taskDefinition" in call.params:
            self._check_launch(service.cluster, service.request | call.params)
        service.update(dict(call.params))
        return {"service": service.described()}

    def DeleteService(self, call):
        service = self._service(call, call.params["service"])
        if service.request["desiredCount"] and not call.params.get("force"):
            raise refusal(
                "InvalidParameterException",
                "The service cannot be stopped while it is scaled above 0.",
            )
        if service.status == "ACTIVE":
            service.status, service.request["desiredCount"] = "DRAINING", 0
        return {"service": service.described()}

    # Tags.

    def _tags(self, call):
        arn = call.params["resourceArn"]
        kind, name = arn.removeprefix(f"{ARN}:").split("/", 1)
        if kind == "service":
            return self.services[tuple(name.split("/"))].tags
        return (self.clusters if kind == "cluster" else self.definitions)[name].setdefault(
            "tags", []
        )

    def ListTagsForResource(self, call):
        return {"tags": self._tags(call)}

    def TagResource(self, call):
        tags = self._tags(call)
        tags[:] = {tag["key"]: tag for tag in tags + call.params["tags"]}.values()
        return {}

    def UntagResource(self, call):
        tags = self._tags(call)
        tags[:] = [tag for tag in tags if tag["key"] not in call.params["tagKeys"]]
        return {}


def _last(name):
    return name.rpartition("/")[2]


def _tagged(call, described, tags):
    return described | {"tags": tags if "TAGS" in call.params.get("include", []) else None}
