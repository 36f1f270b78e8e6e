"""Refuses a job that the batch system would not take, or would not run as it was set."""

from collections.abc import Iterator

from daskstack.errors import ConfigError, DaskStackError
from daskstack.targets.batch.header import Header
from daskstack.targets.batch.settings import BatchSpec
from daskstack.targets.batch.system import System


def overruled(header: Header, spec: BatchSpec) -> Iterator[str]:
    """Describe each setting that one of the user's directives would overrule."""
    for key in _given(spec):
        for rival in header.rivals(key) if header.has_ours(key) else ():
            yield f"{key} is set, but `{rival}` in job_extra_directives overrules it. Remove one."


def left_out(header: Header, spec: BatchSpec) -> Iterator[str]:
    """Describe each setting and variable that does not reach the header."""
    for key in _given(spec):
        if not header.has_ours(key) and not any(header.rivals(key)):
            yield f"{key} is set, but job_directives_skip leaves its line out."
    if unused := [name for name, directive in header.shell.items() if not directive]:
        yield (
            f"Jobs do not follow {', '.join(unused)}, which this shell sets. They get the header "
            "that `daskstack preview` shows, and job_extra_directives adds to it."
        )


def check_header(header: Header, spec: BatchSpec, is_live: bool) -> set[str]:
    """Returns the warnings. A live cluster is never refused the settings that it runs with."""
    problems = set(overruled(header, spec))
    if problems and not is_live:
        raise ConfigError("\n".join(sorted(problems)))
    return problems | set(left_out(header, spec))


def check_places(system: System, header: Header) -> None:
    for place in sorted(system.places(str(header))):
        try:
            system.jobs(place)
        except DaskStackError as error:
            raise ConfigError(
                f"Jobs would go to {place}, where they could not be listed or cancelled from "
                f"here. {error}\nRemove that directive, or run this on a login node of {place}."
            ) from None


def try_out(system: System, header: Header, script: str) -> bool:
    """Returns whether the batch system could check the script."""
    try:
        return system.try_out(script)
    except DaskStackError as error:
        raise ConfigError(
            f"{error}\nThe script began:\n{header}Change queue, account or the job's size. "
            "job_directives_skip and job_extra_directives change any of these lines."
        ) from None


def _given(spec: BatchSpec) -> list[str]:
    return [key for key in ("queue", "account", "walltime") if key in spec.model_fields_set]
