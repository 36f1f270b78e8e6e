"""The dynamic resources of a cloud cluster. Types and names are part of the stored format."""

from pulumi import Output

from daskstack.components import cloud_providers
from daskstack.components.resources import DynamicResource


class SurveyRecord(DynamicResource, module="daskstack", name="Survey"):
    provider_class = cloud_providers.SurveyProvider
    made = ("survey",)
    survey: Output[str]


class BudgetRecord(DynamicResource, module="daskstack", name="Budget"):
    provider_class = cloud_providers.BudgetProvider
    made = ("budget",)
    budget: Output[str]


class Launch(DynamicResource, module="daskstack", name="Launch"):
    provider_class = cloud_providers.LaunchProvider
    made = ("manifest", "spent")
    manifest: Output[str]
    spent: Output[str]
    policy: Output[str]
    user_data: Output[str]


class Sweeper(DynamicResource, module="daskstack", name="Sweeper"):
    provider_class = cloud_providers.SweeperProvider


class Scheduler(DynamicResource, module="daskstack", name="Scheduler"):
    provider_class = cloud_providers.SchedulerProvider
    runtime: Output[str]


class WorkerPool(DynamicResource, module="daskstack", name="WorkerPool"):
    provider_class = cloud_providers.WorkerPoolProvider
    runtime: Output[str]
