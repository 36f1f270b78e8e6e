"""Creates, updates or reuses a cluster. A new one that does not become ready is removed again."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple

from daskstack.engine import state
from daskstack.engine.state import Stack
from daskstack.engine.store import Store, exclusive, for_new_stack
from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import targets, versions
from daskstack.model.cluster import Manifest, Part
from daskstack.model.codec import timestamp
from daskstack.model.costs import dollars
from daskstack.model.events import describe_duration
from daskstack.operations import account_stacks
from daskstack.operations.costs import estimate
from daskstack.operations.destroy import destroy_held, swept_on_failure
from daskstack.operations.lifecycle import connection, leftovers
from daskstack.operations.lifecycle.background import Background
from daskstack.operations.lifecycle.deploy import deploy, save_logs
from daskstack.operations.lifecycle.plan import Plan, make_plan
from daskstack.operations.lifecycle.timeline import Timeline
from daskstack.operations.lifecycle.update import update
from daskstack.settings.models import Spec
from daskstack.settings.schema import Settings, merge, validate
from daskstack.system import progress, signals

TURN_SECONDS = 900  # How long a client waits for others that are updating the same cluster.


class Hooks(NamedTuple):
    """Lets a caller check the settings, and own a new cluster from its first moment."""

    check: Callable[[Spec], None] = lambda spec: None
    before_create: Callable[[], None] = lambda: None
    # It is called while a failure would still be rolled back here.
    on_create: Callable[[Stack], None] = lambda stack: None


def up(
    name: str,
    given: list[Settings],
    confirm: Callable[[str], None],
    *,
    confirm_spending: Callable[[str], None] = progress.say,
    rebuild: bool = False,
    to_connect: bool = False,
    hooks: Hooks = Hooks(),  # noqa: B008  It cannot be changed.
) -> Stack:
    """Return the ready cluster.

    `confirm` raises to refuse. With `to_connect`, an image that this client could not use is
    refused before anything is created.
    """
    if live := _find_live(name, with_settings=bool(given)) if to_connect else None:
        live.require_current()
        progress.say(f"Reusing the live cluster {name}.")
        connection.hold(live)
        if not given or _is_as_wanted(live, given):
            return live  # Without holding the name, so any number of clients can start at once.
    with exclusive(name, TURN_SECONDS if to_connect else 0):
        timeline = Timeline()
        stack = state.find(name)
        store = stack.store if stack else _store_for(given)
        plan = make_plan(stack, given, rebuild)
        hooks.check(plan.spec)
        timeline.end("checks")
        if plan.replaces:
            confirm(plan.replacement)
        if question := estimate.question(plan):
            confirm_spending(question)
        elif plan.policy.is_priced and not plan.live:  # At the user's own hourly_price.
            progress.say(" ".join(estimate.of(plan).notes))
        if rebuild and plan.live and plan.live.runtime.image:
            progress.say(f"A new image replaces every machine of {name}, and their data is lost.")
        timeline.resume()
        _prepare(plan, rebuild, to_connect, timeline)
        if plan.live:
            if not to_connect:
                _adopt(plan.live)
            ready = update(plan.live, plan, confirm)
        else:
            with plan.backend.preloading(plan.policy) as variables:
                existed = bool(stack)
                if not stack:
                    # Outside the rollback: if this fails, the name is someone else's by now.
                    state.create(stack := Stack(name, store, {}))
                ready = _create(stack, existed, plan, hooks, timeline, variables)
            if not to_connect:
                progress.say(timeline.describe())
    _announce(ready)
    if not plan.live:
        leftovers.point_out_beside(ready)
    for note in plan.findings.notes:
        progress.say(note)
    if not to_connect:  # A client is told when it attaches.
        report = connection.ask(ready)
        for warning in filter(None, [report.problem, connection.difference(ready, report)]):
            progress.warn(warning)
    return ready


def _find_live(name: str, with_settings: bool) -> Stack | None:
    stack = state.find(name, secrets=with_settings)
    if not stack or not stack.has("Scheduler"):
        return None
    stack = stack if with_settings else state.with_keys(stack)
    return stack if stack.is_live() or connection.ask_once(stack) else None


def _is_as_wanted(live: Stack, given: list[Settings]) -> bool:
    """Return whether an update would neither change nor repair anything."""
    stored = live.settings | {"target": live.identity.target}
    with suppress(ConfigError):  # Making the plan will say what is wrong.
        same = live.has("Settings") and validate(merge(stored, *given)) == validate(stored)
        if same and not versions.has_moved_on(live.runtime):
            return bool((report := connection.ask_once(live)) and report.pool_answers)
    return False


def _adopt(live: Stack) -> None:
    """Keep a cluster that was about to end because its owner had died."""
    with suppress(DaskStackError):
        if not live.route.call("adopt", None, bool, connection.PROBE_SECONDS):
            progress.warn(f"{live.name} has no owner, so it still ends when its jobs have ended.")


def _store_for(given: list[Settings]) -> Store:
    target = targets.get(validate(merge(*given)).target)
    return for_new_stack("remote machines" if target.outlives_host else "")


def _announce(stack: Stack) -> None:
    deadline, idle, cap = stack.ends, stack.policy.idle_timeout, stack.policy.max_cost
    ends = []
    if deadline:
        ends.append(f"at {timestamp(deadline)} (in {describe_duration(deadline - time.time())})")
    if cap and not stack.policy.cutoff:
        ends.append(f"before it has spent {dollars(cap)}")
    if idle:
        ends.append(f"when idle for {describe_duration(idle)}")
    ending = f"It ends {', or '.join(ends)}." if ends else "It runs until it is destroyed."
    progress.say(f"Cluster {stack.name} is ready on {stack.identity.target}. {ending}")
    if shared := [mount.source for mount in stack.runtime.mounts if mount.source.startswith("/")]:
        progress.say(f"Its machines share {', '.join(shared)} with this one.")


def _prepare(plan: Plan, rebuild: bool, to_connect: bool, timeline: Timeline) -> None:
    """Prepare the image, and meanwhile the shared parts that the account lacks."""
    missing, background = list(plan.missing_parts), Background()

    def create(part: Part) -> None:
        with timeline.beside(part):
            account_stacks.create_part(plan.spec, part, background.stop_if_cancelled)

    def start_shared_parts() -> None:
        while missing:
            background.start(partial(create, missing.pop(0)))

    with background.awaited():
        _prepare_image(plan, rebuild, to_connect, background, start_shared_parts)
        if plan.image:
            timeline.end("image")
        start_shared_parts()
    timeline.resume()


def _prepare_image(
    plan: Plan,
    rebuild: bool,
    to_connect: bool,
    background: Background,
    on_long_build: Callable[[], None],
) -> None:
    def refuse_a_mismatch(manifest: Manifest) -> None:
        if to_connect:
            connection.check_versions(manifest.versions, "the image", refuse=True)

    if spec := plan.to_build:
        from daskstack.operations import image

        beside = image.Beside(background, refuse_a_mismatch, on_long_build)
        push = bool(spec.registry)
        built = image.build(spec, plan.backend, plan.architecture, push, beside, rebuild)
        plan.use_image(built.tagged)
    elif plan.image:
        plan.pin_image()
    else:
        return
    _, manifest = plan.backend.inspect(plan.image, plan.architecture)
    connection.check_versions(manifest.versions, "the image", refuse=to_connect)
    if courier := plan.backend.courier:
        notes = courier.deliver(plan.spec, plan.settings, plan.live.identity if plan.live else None)
        plan.findings = plan.findings._replace(notes=[*plan.findings.notes, *notes])


def _create(
    stack: Stack,
    existed: bool,
    plan: Plan,
    hooks: Hooks,
    timeline: Timeline,
    variables: dict[str, str],
) -> Stack:
    name = stack.name
    # A stack that the user made is theirs to keep, with its secrets provider.
    users_own = bool(existed and not stack.has("Identity") and stack.store.users_backend)
    if stack.has("Identity"):
        if not plan.replaces:
            progress.say(f"Cluster {name} has ended, so a new one takes its place.")
        destroy_held(stack, keep_stack=True)
    made = None
    hooks.before_create()
    try:
        with progress.step(f"Creating {name}") as show:
            made = deploy(stack, plan.settings, show, **variables)
            timeline.end("resources")
            connection.wait_until_ready(
                made, show, again=True, on_answer=lambda: timeline.end("scheduler")
            )
            timeline.end("workers")
        timeline.record(made)
        hooks.on_create(made)
    except BaseException as error:
        with (
            _not_hiding(error),
            signals.shielded(),
            swept_on_failure(made) if made else nullcontext(),
        ):
            if failed := made or state.read(name, stack.store, secrets=False):
                save_logs(failed)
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
