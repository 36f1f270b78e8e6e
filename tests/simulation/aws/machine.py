"""What an instance and a task have in common: a role, an interface, an image and a log."""

from moto.core.exceptions import JsonRESTError, ServiceException

from tests.simulation.machine import FailureError, Machine


class AwsMachine(Machine):
    """Its `record` names its subnet and VPC, and `groups` its security groups."""

    principal: str  # The service that assumes its `role`.

    @property
    def granted(self):
        """The time from which its role's grants lag."""
        return self.born

    def may_pull(self, image, logged_in):
        host, _, path = image.partition("@")[0].partition("/")
        if ".ecr." not in host:
            return True
        account, _, _, region, *_ = host.split(".")
        arn = f"arn:aws:ecr:{region}:{account}:repository/{path.partition(':')[0]}"
        actions = ("ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")
        return logged_in and all(self.cloud.permit(self, action, arn) for action in actions)

    def _log(self, group, stream, events):
        arn = f"arn:aws:logs:{self.region}:{self.account}:log-group:{group}:log-stream:{stream}"
        action = "logs:PutLogEvents" if events else "logs:CreateLogStream"
        with self.cloud.lock:
            logs = self.cloud.backend("logs", self.account, self.region)
            if self.alive and self.cloud.permit(self, action, arn):
                try:
                    if events:
                        logs.put_log_events(group, stream, events)
                    else:
                        logs.create_log_stream(group, stream)
                except (JsonRESTError, ServiceException) as error:
                    if "AlreadyExists" not in type(error).__name__:
                        raise FailureError(error) from None
