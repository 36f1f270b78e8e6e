"""Creates or updates a cluster, and rolls back if it does not become ready."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from daskstack import paths, progress
from daskstack.contracts import SCHEDULER, timestamp
from daskstack.errors import DaskStackError
from daskstack.events import describe_duration
from daskstack.lifecycle import connection, history, signals, state
from daskstack.lifecycle.destroy import destroy_held, swept_on_failure
from daskstack.lifecycle.engine import EngineError
from daskstack.lifecycle.plan import Plan, make_plan
from daskstack.lifecycle.state import Stack
from daskstack.lifecycle.store import Store, exclusive, for_new_stack
from daskstack.spec import CloudSpec, ImageSpec, Settings, merge, validate


def up(
    name: str,
    given: list[Settings],
    confirm: Callable[[str], None],
    *,
    confirm_spending: Callable[[str], None] = lambda cost: None,
    rebuild: bool = False,
    to_connect: bool = False,
    on_create: Callable[[Stack], None] = lambda stack: None,
) -> Stack:
    """Returns the ready cluster.

    `confirm` raises to refuse. With `to_connect`, an image that this client could not use is
    refused before anything is created. `on_create` is called while a failure would still be
    rolled back here, so that a new cluster is never without an owner.
    """
    with exclusive(name):
        stack = state.find(name)
        store = stack.store if stack else _store_for(given)
        plan = make_plan(stack, given, rebuild)
        if plan.live and to_connect:
            progress.say(f"Reusing the live cluster {name}.")
            if not given:
                return plan.live
        if isinstance(plan.spec, CloudSpec) and not plan.live:
            confirm_spending(_describe_cost(plan))
        _prepare_image(plan, rebuild, to_connect)
        if plan.live:
            if changed := ", ".join(plan.scheduler_changes()):
                confirm(
                    f"Changing {changed} replaces the scheduler of {name}, and its data is lost."
                )
            ready = _update(plan.live, plan.settings, replacing=bool(changed))
        else:
            ready = _create(stack or Stack(name, store, {}), bool(stack), plan, on_create)
    _announce(ready)
    for note in plan.backend.notes(plan.spec):
        progress.say(note)
    if not to_connect:  # A client is told when it attaches.
        for difference in connection.differences(ready, connection.ask(ready)):
            progress.warn(difference)
    return ready


def _store_for(given: list[Settings]) -> Store:
    on_cloud = isinstance(validate(merge(*given)), CloudSpec)
    return for_new_stack("a cloud's machines" if on_cloud else "")


def _describe_cost(plan: Plan) -> str:
    (_, hours), most = plan.worst_case(), plan.spec.n_workers[1]
    cost = f"{hours:g} machine-hours at most" if hours else "with no deadline"
    where = f"{plan.backend.scope()} ({plan.backend.place.region})"
    return f"This starts a scheduler and up to {most} workers in {where}, {cost}."


def _announce(stack: Stack) -> None:
    deadline, idle = stack.policy.deadline, stack.policy.idle_timeout
    ends = []
    if deadline:
        ends.append(f"at {timestamp(deadline)} (in {describe_duration(deadline - time.time())})")
    if idle:
        ends.append(f"when idle for {describe_duration(idle)}")
    ending = f"It ends {', or '.join(ends)}." if ends else "It runs until it is destroyed."
    progress.say(f"Cluster {stack.name} is ready on {stack.identity.target}. {ending}")


def _prepare_image(plan: Plan, rebuild: bool, to_connect: bool) -> None:
    if not isinstance(plan.spec, ImageSpec):
        return
    if plan.needs_build:
        from daskstack.lifecycle import imaging

        push = bool(plan.spec.registry)
        built = imaging.build(plan.spec, plan.backend, plan.architecture, push, rebuild)
        plan.use_image(built.tagged)
    else:
        plan.pin_image()
    _, manifest = plan.backend.inspect(plan.spec.image, plan.architecture)
    connection.check_versions(manifest.versions, "the image", refuse=to_connect)


def _create(stack: Stack, exists: bool, plan: Plan, on_create: Callable[[Stack], None]) -> Stack:
    name = stack.name
    # A stack that the user made is theirs to keep, with its secrets provider.
    users_own = bool(exists and not stack.has("Identity") and stack.store.users_backend)
    if stack.has("Identity"):
        progress.say(f"Cluster {name} has ended, so a new one takes its place.")
        destroy_held(stack, keep_stack=True)
    if not exists:  # Outside the rollback: if this fails, the name is someone else's by now.
        state.create(stack)
    made = None
    try:
        with progress.step(f"Creating {name}") as show:
            made = _deploy(stack, plan.settings, show)
            connection.wait_until_ready(made, show, again=True)
        on_create(made)
    except BaseException as error:
        with (
            _not_hiding(error),
            signals.shielded(),
            swept_on_failure(made) if made else nullcontext(),
        ):
            if failed := made or state.read(name, stack.store, secrets=False):
                _save_logs(failed)
                destroy_held(failed, keep_stack=users_own)
        raise
    return made


@contextmanager
def _not_hiding(first: BaseException) -> Iterator[None]:
    """If the rollback fails too, say what it was for."""
    try:
        yield
    except DaskStackError:
        if isinstance(first, DaskStackError):
            progress.say(f"error: {first}")
        raise


def _update(stack: Stack, settings: Settings, replacing: bool) -> Stack:
    try:
        return _apply(stack, settings, f"Updating {stack.name}")
    except DaskStackError:
        _save_logs(stack)
        # A cluster that ended by itself meanwhile is not brought back.
        if stack.settings not in ({}, settings) and (replacing or stack.is_live()):
            try:
                if replacing and (half := state.read(stack.name, stack.store)) and half.is_torn:
                    destroy_held(half, keep_stack=True)
                _apply(stack, stack.settings, f"Restoring the previous settings of {stack.name}")
            except DaskStackError as error:
                progress.warn(f"They could not be restored: {error}")
        raise


def _apply(stack: Stack, settings: Settings, title: str) -> Stack:
    with progress.step(title) as show:
        applied = _deploy(stack, settings, show)
        connection.wait_until_ready(applied, show, again=True)
    return applied


def _deploy(stack: Stack, settings: Settings, show: progress.Detail) -> Stack:
    engine = stack.engine()
    engine.configure(stack.name, settings, stack.secrets_provider)
    try:
        engine.deploy("up", stack.name, show)
    except EngineError as error:  # A scheduler that dies at boot fails a cloud's provider too.
        failed = state.read(stack.name, stack.store, secrets=False)
        if failed and failed.has("Identity") and not failed.has("Scheduler"):
            with suppress(DaskStackError):
                error.args = (f"{error}{history.tail(failed, SCHEDULER)}",)
        raise
    if deployed := state.read(stack.name, stack.store):
        return deployed
    raise DaskStackError(f"The stack {stack.name} was removed meanwhile. Check `daskstack sweep`.")


def _save_logs(stack: Stack) -> None:
    if stack.has("Identity"):
        folder = Path(paths.home(), "failed", f"{stack.name}-{time.strftime('%Y%m%d-%H%M%S')}")
        with suppress(DaskStackError, OSError):  # Nothing may get in the way of the rollback.
            for machine in stack.backend.log_names(stack.identity):
                log = stack.backend.log(stack.identity, machine)
                (paths.private_folder(folder) / f"{machine}.log").write_bytes(log)
            if folder.exists():
                progress.say(f"The logs are saved in {folder}")
