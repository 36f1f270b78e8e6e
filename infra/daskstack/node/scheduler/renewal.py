"""Replaces Dask workers by new processes on the same machines, which take over their results."""

import asyncio
import time
from collections.abc import Collection

from daskstack.dask_hooks.scheduler_view import SchedulerView
from daskstack.errors import WorkspaceError
from daskstack.node.scheduler.handover import Handover, Recipients

STEP_SECONDS = 0.05
LINGERING_STEP_SECONDS = 1


class Renewal:
    """An old worker takes no more tasks. It stays only while it holds a result that cannot move."""

    def __init__(self, dask: SchedulerView) -> None:
        self._dask, self._recipients = dask, Recipients()
        self._leaving: dict[str, Handover] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def replace(self, addresses: Collection[str]) -> None:
        workers = [each for each in self._dask.workers() if each.address not in self._leaving]
        machines = {each.machine for each in workers if each.address in addresses}
        old = [each.address for each in workers if each.machine in machines]
        # Their memory goes to disk first, since the machine has no room for everything twice.
        await asyncio.gather(*map(self._dask.spill, old), return_exceptions=True)
        for address in {each.address for each in self._dask.workers()}.intersection(old):
            self._dask.set_accepting(address, False)
            self._leaving[address] = Handover(self._dask, address, self._recipients)
        starts = (self._dask.supervisor_of(machine).daskstack_renew() for machine in machines)
        outcomes = await asyncio.gather(*starts, return_exceptions=True)
        for machine in machines:
            its = [each.address for each in self._dask.workers() if each.machine == machine]
            new = [address for address in its if address not in self._leaving]
            gone = [each.address for each in workers if each.machine == machine]
            self._dask.redirect(dict(zip(gone, new, strict=False)))
        self._tasks.add(task := asyncio.create_task(self._hand_over()))
        task.add_done_callback(self._tasks.discard)
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, OSError):
                raise WorkspaceError(f"A worker cannot start with your packages: {outcome!r}.")

    async def _hand_over(self) -> None:
        while self._leaving:
            workers = {each.address: each for each in self._dask.workers()}
            staying = (each for each in workers.values() if each.address not in self._leaving)
            self._recipients.update(staying, time.monotonic())
            for address, handover in list(self._leaving.items()):
                if worker := workers.get(address):
                    self._dask.take_back_tasks(address)
                    handover.step(worker)
                    if worker.tasks or handover.is_moving() or handover.is_pinned():
                        continue
                    self._dask.evict(address, expected=True)
                self._leaving.pop(address).stop()
            is_moving = any(handover.is_moving() for handover in self._leaving.values())
            await asyncio.sleep(STEP_SECONDS if is_moving else LINGERING_STEP_SECONDS)
