"""Short random names for machines and jobs."""

import secrets

from daskstack.model.machines import Group

_given: set[str] = set()


def fresh(prefix: str) -> str:
    """Return a name that this process has not given. By chance, some thousands would repeat one."""
    while (name := prefix + secrets.token_hex(3)) in _given:
        pass
    _given.add(name)
    return name


def new_worker_name(group: Group) -> str:
    return fresh(f"{group.stem}-")
