"""Where daskstack keeps files on the user's machine."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from daskstack.errors import ConfigError

# The engine runs in a folder of ours. This tells it where the user was, for `local` nodes.
CALLER_VARIABLE = "DASKSTACK_CALLER_DIRECTORY"


class UnwritableError(ConfigError):
    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(
            f"Cannot write {path}: {error.strerror}. Free some space there, or set DASKSTACK_HOME "
            "to a writable folder."
        )


def home() -> Path:
    chosen = os.environ.get("DASKSTACK_HOME") or platformdirs.user_data_dir("daskstack")
    return Path(chosen).expanduser().absolute()


def cache() -> Path:
    return platformdirs.user_cache_path("daskstack")


def working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # A deleted folder must not stop a teardown.
        return Path("/")


def cluster_folder(cluster_id: str) -> Path:
    """Return the folder of a cluster's logs and client keys. Destroying the cluster removes it."""
    return home() / "clusters" / cluster_id


def remove_cluster_folder(cluster_id: str) -> None:
    shutil.rmtree(cluster_folder(cluster_id), ignore_errors=True)


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UnwritableError(path, error) from None
    return path


def write_private(path: Path, text: str) -> Path:
    """Write a file that only its owner can read, all at once."""
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
    except OSError as error:  # A full disk's error names no file.
        Path(draft).unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    return Path(draft).replace(path)


@contextmanager
def locked(path: Path, timeout: float, create: bool = False) -> Iterator[bool]:
    """Lock a file. Yields whether that worked in time. The lock dies with its holder."""
    give_up = time.monotonic() + timeout
    while True:
        with path.open("a" if create else "r+") as file:
            # Its last holder may have deleted it, and then the next one is the real one.
            held = _try_lock(file.fileno()) and os.fstat(file.fileno()).st_nlink > 0
            if held or time.monotonic() >= give_up:
                yield held
                return
        time.sleep(0.05)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
