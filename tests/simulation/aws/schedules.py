"""EventBridge Scheduler's one-time schedules, which moto stores but never fires."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from tests.simulation.aws import iam


class Schedules:
    def __init__(self, cloud):
        self.cloud, self._fired = cloud, set()

    def due(self, account, region):
        for group in self.cloud.backend("scheduler", account, region).schedule_groups.values():
            for schedule in group.schedules.values():
                written = datetime.fromisoformat(schedule.schedule_expression[3:-1])
                when = written.replace(tzinfo=UTC)
                enabled = schedule.state == "ENABLED"
                due = enabled and when.timestamp() < time.time() + self.cloud.clock_skew
                if due and (schedule.arn, when) not in self._fired:
                    self._fired.add((schedule.arn, when))
                    role = self.cloud.backend("iam", account).get_role_by_arn(
                        schedule.target["RoleArn"]
                    )
                    source = {"aws:SourceArn": group.arn, "aws:SourceAccount": account}
                    policy = role.assume_role_policy_document
                    if iam.trusts(policy, "scheduler.amazonaws.com", source):
                        yield schedule, region
                    else:
                        self.cloud.violate(f"{role.name} does not trust {schedule.arn}")

    def fire(self, schedule, region):
        target = schedule.target
        service, operation = target["Arn"].removeprefix("arn:aws:scheduler:::aws-sdk:").split(":")
        client = self.cloud.client(service, f"ROLE-{target['RoleArn'].rpartition('/')[2]}", region)
        method = getattr(client, re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", operation))
        # A universal target takes every name in PascalCase, whatever the API's own spelling.
        model = client.meta.service_model.operation_model(_pascal(operation))
        names = {_pascal(name): name for name in model.input_shape.members}
        with suppress(ClientError):  # A refusal is a violation already.
            method(**{names[key]: value for key, value in json.loads(target["Input"]).items()})


def _pascal(name):
    return name[0].upper() + name[1:]
