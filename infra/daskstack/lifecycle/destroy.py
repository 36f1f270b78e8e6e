"""Teardown. It never talks to the scheduler, and it looks again before it reports success."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from daskstack import paths, progress
from daskstack.errors import DaskStackError, LeakError
from daskstack.lifecycle import signals, state
from daskstack.lifecycle.engine import EngineError
from daskstack.lifecycle.state import Stack
from daskstack.lifecycle.store import exclusive

OWNER_PATIENCE_SECONDS = 600


def destroy(name: str, confirm: Callable[[str], None]) -> bool:
    """Returns whether there was such a cluster."""
    with exclusive(name):
        if stack := state.find(name, secrets=False):
            images = f"every image in {stack.registry}, which running clusters may need"
            confirm(f"This destroys {name}, and {images if stack.registry else 'all data in it'}.")
            destroy_held(stack)
        return bool(stack)


def destroy_own(created: Stack) -> None:
    """Destroy this very cluster, and not a later one of its name."""
    with signals.shielded(), swept_on_failure(created):
        with exclusive(created.name, OWNER_PATIENCE_SECONDS):
            stack = state.read(created.name, created.store, secrets=False)
            if stack and stack.has("Identity") and stack.identity == created.identity:
                return destroy_held(stack)
        _confirm_gone(created, sweep=False)  # Destroyed already, or its state was lost.


@contextmanager
def swept_on_failure(created: Stack) -> Iterator[None]:
    """Its creator knows a cluster's id, so a backend that is out of reach leaks nothing."""
    try:
        yield
    except LeakError:
        raise
    except (DaskStackError, OSError) as error:
        _confirm_gone(created, sweep=True)
        progress.warn(
            f"{error}\nThe machines of {created.name} are gone, but its stack is not. "
            f"Remove it later with: daskstack destroy {created.name}"
        )


def destroy_held(stack: Stack, keep_stack: bool = False) -> None:
    """Destroy a cluster whose name the caller holds."""
    backend = stack.backend if stack.has("Identity") else None  # Refuses in another account.
    engine = stack.engine()
    with progress.step(f"Destroying {stack.name}") as show:
        engine.configure(stack.name, {"target": stack.target or "local"}, stack.secrets_provider)
        options = [] if keep_stack else ["--remove"]
        run = partial(engine.deploy, "destroy", stack.name, show, *options)
        try:
            run()
        except EngineError:
            if not backend:
                raise
            show("the engine failed; deleting by label")  # Whatever is wrong, the machines go.
            _confirm_gone(stack, sweep=True)
            run("--refresh")  # Some providers fail to delete what is gone.
        if backend:
            _confirm_gone(stack, sweep=False)
            paths.remove_cluster_folder(stack.identity.cluster_id)
    if not keep_stack:
        shutil.rmtree(engine.folder, ignore_errors=True)


def _confirm_gone(stack: Stack, sweep: bool) -> None:
    identity = stack.identity
    try:
        if sweep or stack.backend.resources(identity.cluster_id):
            stack.backend.sweep(identity)  # It lists again, and raises if anything stayed.
    except LeakError:
        raise
    except DaskStackError as error:
        raise LeakError(
            f"Cannot confirm that {stack.name} is gone. {error} "
            f"Then check with: daskstack sweep -c target={identity.target}"
        ) from None
