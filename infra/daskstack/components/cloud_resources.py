"""What every cloud's cluster records. Types and names are part of the stored format."""

from pulumi import Output

from daskstack.components import cloud_providers
from daskstack.components.resources import Record


class SurveyRecord(Record, module="daskstack", name="Survey"):
    provider_class = cloud_providers.SurveyProvider
    made = ("survey",)
    survey: Output[str]


class Launch(Record, module="daskstack", name="Launch"):
    provider_class = cloud_providers.LaunchProvider
    made = ("manifest",)
    manifest: Output[str]
    policy: Output[str]
    user_data: Output[str]


class Sweeper(Record, module="daskstack", name="Sweeper"):
    provider_class = cloud_providers.SweeperProvider


class Scheduler(Record, module="daskstack", name="Scheduler"):
    provider_class = cloud_providers.SchedulerProvider
    runtime: Output[str]


class WorkerPool(Record, module="daskstack", name="WorkerPool"):
    provider_class = cloud_providers.WorkerPoolProvider
    runtime: Output[str]
