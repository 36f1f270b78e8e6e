"""Finds a Pulumi engine: on PATH, else Pulumi's own release, else conda-forge's build.

`python -m daskstack.engine.install LINK` links the one that it finds.
"""

import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from daskstack.errors import ConfigError, DaskStackError
from daskstack.model import versions
from daskstack.system import paths, progress

VERSION = "3.272.0"
OLDEST = "3.125.0"
CHECKSUMS = {
    "linux-x64": "58d545f2b98761051922008ebd381ecef95484d7f7a5ff7faa15d7a780ea84f6",
    "linux-arm64": "4f0741901b8982c4326b702dabf483c63d2cf77c88ac42dd752b72541284a534",
    "darwin-x64": "2c11154168e4dc58d43c2b70b0941fa3335d911af2806feac7bf3b8072a5f09a",
    "darwin-arm64": "1fb554bf39ad83ba6eef6ecb7ac5a14b8158941ccd97d201837d13dc09806014",
}
RELEASES = "https://github.com/pulumi/pulumi/releases/download"
RELEASES_VARIABLE = "DASKSTACK_PULUMI_RELEASES"  # A mirror of that address, or empty to skip it.

# py-rattler is too large to be a dependency, so uv runs it on demand.
_CONDA_INSTALLER = """
import asyncio, sys, rattler
wanted = sys.argv[2:]
system = rattler.VirtualPackage.detect()
records = asyncio.run(rattler.solve(["conda-forge"], wanted, virtual_packages=system))
names = [spec.partition("=")[0] for spec in wanted]
records = [record for record in records if record.name.normalized in names]
asyncio.run(rattler.install(records, sys.argv[1], show_progress=False))
"""


@functools.cache
def pulumi() -> Path:
    cached = paths.cache() / "pulumi"
    places = [os.environ.get("PATH", ""), str(Path(sys.executable).parent), str(cached / "bin")]
    if found := shutil.which("pulumi", path=os.pathsep.join(places)):
        return _checked(Path(found).absolute())
    failures = []
    with progress.step("Downloading the Pulumi engine"):
        for install in (_from_release, _from_conda_forge):
            with tempfile.TemporaryDirectory(dir=paths.private_folder(cached.parent)) as work:
                try:
                    install(Path(work, "pulumi"))
                except (OSError, ValueError, tarfile.TarError) as error:
                    failures.append(f"  {install.__doc__}: {error}\n")
                    continue
                with suppress(OSError):  # Another process was quicker.
                    Path(work, "pulumi").rename(cached)
                return cached / "bin" / "pulumi"
    raise DaskStackError(
        f"No Pulumi engine is on PATH, and none could be downloaded:\n{''.join(failures)}"
        "Install one: https://www.pulumi.com/docs/install/"
    )


def _checked(program: Path) -> Path:
    """Refuse an engine that is too old. Each file is asked once, since that takes a while."""
    status = program.stat()
    note = paths.cache() / "engines" / f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
    if note.exists():
        return program
    quiet = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    said = ""
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output([program, "version"], env=quiet, text=True, timeout=60)
    match = re.search(r"\d+\.\d+\.\d+", said)
    if not match or Version(match[0]) < Version(OLDEST):
        found = f"is Pulumi {match[0]}" if match else "does not tell its version"
        raise ConfigError(
            f"{program} {found}, and daskstack needs {OLDEST} or newer. "
            "Upgrade it, or take it off PATH and daskstack downloads one."
        )
    with suppress(OSError, DaskStackError):
        paths.write_private(paths.private_folder(note.parent) / note.name, said)
    return program


def _from_release(prefix: Path) -> None:
    """Pulumi's release"""
    import requests  # Slow to import, and needed once. Unlike urllib, it brings certificates.

    if not (releases := os.environ.get(RELEASES_VARIABLE, RELEASES)):
        raise ValueError(f"{RELEASES_VARIABLE} is empty")
    machine = versions.architecture(platform.machine()).replace("amd64", "x64")
    system = f"{sys.platform}-{machine}"
    name, folder = f"pulumi-v{VERSION}-{system}.tar.gz", f"{releases.rstrip('/')}/v{VERSION}"
    with (
        requests.get(f"{folder}/{name}", stream=True, timeout=60) as reply,
        tempfile.TemporaryFile() as download,
    ):
        reply.raise_for_status()
        download.writelines(reply.iter_content(2**20))
        download.seek(0)
        if hashlib.file_digest(download, "sha256").hexdigest() != CHECKSUMS.get(system):
            raise ValueError(f"{name} does not match its pinned checksum")
        download.seek(0)
        (prefix / "bin").mkdir(parents=True)
        with tarfile.open(fileobj=download) as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    program = prefix / "bin" / Path(member.name).name
                    program.write_bytes(content.read())
                    program.chmod(0o755)


def _from_conda_forge(prefix: Path) -> None:
    """conda-forge"""
    install_conda_packages(prefix, "pulumi-core", "pulumi-sdk-python")


def install_conda_packages(prefix: Path, *specs: str) -> None:
    """Install packages from conda-forge, without their dependencies. It needs no conda."""
    run = [find_uv_bin(), "run", "--quiet", "--no-project", "--isolated"]
    script = ["--python", sys.executable, "--with", "py-rattler==0.30.0", "python", "-c"]
    command = [*run, *script, _CONDA_INSTALLER, str(prefix), *specs]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    except subprocess.TimeoutExpired:
        raise TimeoutError("no answer in 10 minutes") from None
    # It may crash on its way out, with its work done.
    if len(list(prefix.glob("conda-meta/*.json"))) < len(specs):
        raise OSError(result.stderr.strip().rpartition("\n")[2])


if __name__ == "__main__":
    link = Path(sys.argv[1])
    if not link.exists():
        link.unlink(missing_ok=True)  # It may dangle.
        try:
            link.symlink_to(pulumi().resolve())
        except DaskStackError as failure:
            sys.exit(f"error: {failure}")
