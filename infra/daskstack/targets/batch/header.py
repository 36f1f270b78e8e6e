"""Writes a job's header, and finds the settings that another line of it would undo."""

from collections.abc import Iterator

from daskstack.model.machines import Template
from daskstack.targets.batch.script import job_settings, queue_of
from daskstack.targets.batch.system import Request, System

SCHEDULER_MEMORY = 4 * 10**9


class Header:
    """Holds one job's directives: ours, the user's own, and those that the shell asks for."""

    def __init__(self, system: System, template: Template, minutes: int | None) -> None:
        job, sizing, self._system = job_settings(template), template.sizing, system
        cpu, memory = sizing.cpu or 1, sizing.memory or SCHEDULER_MEMORY
        request = Request(queue_of(template), job.account, minutes, cpu, memory, sizing.gpus)
        self._skip = job.job_directives_skip
        self.ours = [d for d in system.directives(request) if d and not self._is_skipped(d)]
        self.extra = [
            d.strip().removeprefix(system.prefix).strip() for d in job.job_extra_directives
        ]
        self.shell = system.from_shell([*self.ours, *self.extra])

    def __str__(self) -> str:
        from_shell = [d for d in self.shell.values() if d and not self._is_skipped(d)]
        lines = [f"{self._system.prefix} {d}" for d in [*self.ours, *from_shell, *self.extra]]
        return "\n".join(["#!/usr/bin/env bash", *lines, "", ""])

    def has_ours(self, key: str) -> bool:
        return any(self._system.sets(directive, key) for directive in self.ours)

    def rivals(self, key: str) -> Iterator[str]:
        """Yield the user's own directives that set what this key does."""
        return (directive for directive in self.extra if self._system.sets(directive, key))

    def _is_skipped(self, directive: str) -> bool:
        """Return whether a line is left out. What is inside a queue's or account's name is not."""
        line = f"{self._system.prefix} {directive}"
        is_named = any(self._system.sets(directive, key) for key in ("queue", "account"))
        end = max(line.rfind(" "), line.rfind("=")) if is_named else len(line)
        return any(0 <= line.find(part) < end for part in self._skip)
