"""The settings of the batch systems."""

from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import field_validator

from daskstack.model.cluster import Policy
from daskstack.model.machines import Role, Sizing
from daskstack.settings import values as v
from daskstack.settings.models import SizedSpec
from daskstack.settings.traits import Effect

MEMORY_PER_CPU = 2 * 10**9


class BatchSpec(SizedSpec):
    queue: Annotated[v.Word | None, Effect.WORKERS] = None
    """The workers' queue or partition, if not the default one."""
    scheduler_queue: Annotated[v.Word | None, Effect.SCHEDULER] = None
    """Run the scheduler as a job in this queue, and not on the login node."""
    account: Annotated[v.Word | None, Effect.JOBS] = None
    """The account or project to charge."""
    walltime: Annotated[v.Duration, Effect.WORKERS] = 3600
    """The time that each worker's job asks for."""
    interface: Annotated[v.Word | None, Effect.MACHINES] = None
    """The network interface of workers and, by default, of the scheduler."""
    scheduler_interface: Annotated[v.Word | None, Effect.SCHEDULER] = None
    """The scheduler's network interface, if its host has another name for it."""
    job_extra_directives: Annotated[v.Lines, Effect.JOBS] = ()
    """More header lines, without `#SBATCH` or its like."""
    job_directives_skip: Annotated[v.Lines, Effect.JOBS] = ()
    """Leave out the header lines that hold any of these."""
    job_script_prologue: Annotated[v.TextList, Effect.JOBS] = ()
    """Shell lines to run before the node starts."""

    @field_validator("walltime")
    @classmethod
    def _check_walltime(cls, seconds: float) -> float:
        if seconds < 60:
            raise ValueError("is less than a batch system can count. Write at least 1m")
        return seconds

    @field_validator("tags")
    @classmethod
    def _refuse_tags(cls, tags: dict[str, str]) -> dict[str, str]:
        if tags:
            raise ValueError("cannot be put on a job. Use account, or job_extra_directives")
        return tags

    def sizing(self) -> Sizing:
        """Fill in the CPUs and memory, since a job has to ask for exact amounts."""
        sizing = super().sizing()
        cpu = sizing.cpu or sizing.processes * (sizing.threads or 1)
        return replace(sizing, cpu=cpu, memory=sizing.memory or cpu * MEMORY_PER_CPU)

    def pool_policy(self, created: float) -> Policy:
        unlimited = "start_timeout" not in self.model_fields_set
        return replace(super().pool_policy(created), waits_in_queue=unlimited)

    def hardware(self, role: Role) -> dict[str, Any]:
        hardware = super().hardware(role)
        if role == "scheduler":
            hardware["interface"] = hardware.pop("scheduler_interface", self.interface)
            for key in [] if self.scheduler_queue else self.keys_with(Effect.JOBS):
                del hardware[key]
        return hardware
