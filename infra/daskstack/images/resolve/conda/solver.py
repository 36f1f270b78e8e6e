"""Calls py-rattler, in a process of its own: it may crash as Python exits, with its work done.

Run as a module with a function's name, it reads arguments and writes a result, as JSON.
"""

import asyncio
import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import rattler

OPEN_FILES = 10240

Record = dict[str, Any]


def solve(
    channels: list[str],
    specs: list[str],
    constraints: list[str],
    subdir: str,
    system: dict[str, str],
    cache: str,
) -> list[Record]:
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system.items()
    ]
    solving = rattler.solve(
        channels,
        specs,
        gateway=rattler.Gateway(Path(cache, "channels"), client=_client()),
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=virtual,
        constraints=constraints,
    )
    return list(map(_plain, asyncio.run(solving)))


def install(records: list[Record], subdir: str, prefix: str, place: str, cache: str) -> None:
    """Unpack packages into `prefix`, to be run from `place`. No script of theirs is run."""
    installing = rattler.install(
        [_typed(record, Path(prefix).with_suffix(".json")) for record in records],
        prefix,
        cache_dir=Path(cache, "packages"),
        platform=rattler.Subdir(subdir),
        client=_client(),
        alternative_target_prefix=place,
        execute_link_scripts=False,
        show_progress=False,
    )
    asyncio.run(installing)


def read_lock(path: str, subdir: str) -> tuple[list[Record], list[Record]]:
    """Return the conda packages and the PyPI packages of a lock's default environment."""
    if not (environment := rattler.LockFile.from_path(Path(path)).default_environment()):
        raise ValueError("it has no environment named default")
    for platform in environment.platforms():
        if str(platform.subdir) == subdir:
            wheels = [
                {
                    "name": each.name,
                    "version": each.version,
                    "location": each.location,
                    "sha256": _sha256(each),
                }
                for each in environment.pypi_packages_for_platform(platform) or []
            ]
            records = environment.conda_repodata_records_for_platform(platform) or []
            return list(map(_plain, records)), wheels
    raise ValueError(f"it has no packages for {subdir}")


def _sha256(package: Any) -> str | None:
    with suppress(AttributeError):  # For a path or git, py-rattler wraps None in a true object.
        return str(package.hashes.sha256.hex())
    return None


def _client() -> rattler.Client:
    return rattler.Client.authenticated_client()


def _plain(record: rattler.RepoDataRecord) -> Record:
    where = {"url": record.url, "fn": record.file_name}
    return dict(json.loads(record.to_json())) | where


def _typed(record: Record, scratch: Path) -> rattler.RepoDataRecord:
    kept = ["name", "version", "build", "build_number", "subdir", "depends", "noarch"]
    kept += ["python_site_packages_path"]
    scratch.write_text(json.dumps({k: record[k] for k in kept if record.get(k) is not None}))
    checks = {key: record.get(key) for key in ("size", "sha256", "md5")}
    package = rattler.PackageRecord.from_index_json(scratch, **checks)
    channel = record["url"].rsplit("/", 2)[0]  # A record of micromamba's has only its name.
    return rattler.RepoDataRecord(package, record["fn"], record["url"], channel)


if __name__ == "__main__":
    # A Mac's shell allows 256 open files, and py-rattler downloads everything at once.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    try:
        outcome = {"result": globals()[sys.argv[1]](**json.load(sys.stdin))}
    except Exception as error:
        outcome = {"error": str(error)}
    print(json.dumps(outcome), flush=True)
    os._exit(0)
