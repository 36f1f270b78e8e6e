"""A cluster is ready when its workers have computed together, not when they have registered."""

import asyncio
import operator

from distributed import Client, Scheduler

from daskstack.events import describe_duration
from daskstack.node import internals

LEAST_PATIENCE_SECONDS = 20


class Readiness:
    def __init__(self, scheduler: Scheduler, address: str) -> None:
        self.scheduler = scheduler
        self.address = address
        self.started = False
        self.ready = False
        self.problem = ""
        self._check: asyncio.Task[str] | None = None

    def reset(self) -> None:
        self.ready, self.problem = False, ""

    def step(self, complete: bool, timeout: float) -> None:
        if self._check and self._check.done():
            self.problem, self._check = self._check.result(), None
            self.ready = complete and not self.problem
            self.started |= self.ready
        elif complete and not self.ready and not self._check:
            self._check = asyncio.create_task(self._compute(max(timeout, LEAST_PATIENCE_SECONDS)))

    async def _compute(self, timeout: float) -> str:
        """Each worker adds to a number that the one before it holds. Returns what went wrong."""
        workers = [worker.address for worker in self.scheduler.running]
        # A cluster at work has shown that it can, and our tasks would queue behind the user's.
        if not workers or internals.is_computing(self.scheduler):
            return ""
        client = Client(
            self.address, security=self.scheduler.security, asynchronous=True, set_as_default=False
        )
        try:
            async with asyncio.timeout(timeout):
                await client
                held = [client.submit(abs, 1, workers=[w], pure=False) for w in workers]
                sums = [
                    client.submit(operator.add, held[index - 1], 1, workers=[worker], pure=False)
                    for index, worker in enumerate(workers)
                ]
                while not all(future.done() for future in sums):
                    await asyncio.sleep(0.02)  # A gather that is cancelled fills the log.
                await client.gather(sums)
        except Exception as error:
            if not set(workers) <= {worker.address for worker in self.scheduler.running}:
                return await self._compute(timeout)
            evidence = f"no answer in {describe_duration(timeout)}"
            return (
                f"workers have joined, but could not pass a result to each other "
                f"({evidence if isinstance(error, TimeoutError) else repr(error)}). "
                f"Check that they can reach each other at {', '.join(workers[:4])}"
            )
        finally:
            await client.close()
        return ""
