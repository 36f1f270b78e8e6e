"""Reads where a project's dependencies come from, as uv and Poetry write it in pyproject.toml.

A name that has an origin is never taken from the default index, where a stranger may own it.
"""

from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker
from packaging.utils import canonicalize_name

from daskstack.errors import ConfigError
from daskstack.images.requirements import Index, Platform, Project, Requirements
from daskstack.system import files

Table = dict[str, Any]


def add(wants: Requirements, folder: Path, platform: Platform) -> None:
    """Add the origins that a project declares, and those of its workspace."""
    if not (file := folder.resolve() / "pyproject.toml").is_file():
        return
    root = _workspace_root(file.parent)
    for each in dict.fromkeys([file, root / file.name]):
        try:
            found = [*_from_uv(wants, each, root, platform), *_from_poetry(wants, each, platform)]
        except (AttributeError, KeyError, TypeError, InvalidMarker) as error:
            raise ConfigError(
                f"{each} has a source or an index that cannot be read ({error!r}). Mend it."
            ) from None
        for name, origin in found:
            wants.origins.setdefault(canonicalize_name(name), origin)


def git_url(url: str, revision: str | None, subdirectory: str | None) -> str:
    if "://" not in url:  # It is written as scp's, `git@host:path`.
        url = f"ssh://{url.replace(':', '/', 1)}"
    return within(f"git+{url.removeprefix('git+')}" + f"@{revision}" * bool(revision), subdirectory)


def within(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def _tool(file: Path, name: str) -> Table:
    table: Table = files.read_toml(file).get("tool", {}).get(name, {})
    return table


def _workspace_root(folder: Path) -> Path:
    for root in (each for each in [folder, *folder.parents] if (each / "pyproject.toml").is_file()):
        if folder in _members(root):
            return root
    return folder


def _members(root: Path) -> list[Path]:
    if (workspace := _tool(root / "pyproject.toml", "uv").get("workspace")) is None:
        return []
    found = [path for pattern in workspace.get("members", []) for path in root.glob(pattern)]
    return [root] + [
        path.resolve()
        for path in found
        if (path / "pyproject.toml").is_file()
        and not any(fnmatch(str(path), str(root / p)) for p in workspace.get("exclude", []))
    ]


def _from_uv(
    wants: Requirements, file: Path, root: Path, platform: Platform
) -> Iterator[tuple[str, Project | Index]]:
    tool = _tool(file, "uv")
    indexes = [*_tool(root / file.name, "uv").get("index", []), *tool.get("index", [])]
    for index in tool.get("index", []):
        if index.get("format") == "flat":
            raise ConfigError(f"{file} has a flat index. Name its wheels as sources instead.")
        if not index.get("explicit"):
            _search(wants, _index(index, file), is_default=index.get("default"))
    for name, given in tool.get("sources", {}).items():
        where = f"{name}, in [tool.uv.sources] of {file}"
        if not (source := _choose(given, "marker", platform, where)):
            continue
        if "index" in source:
            yield name, _named(indexes, source["index"], file, where)
        elif source.get("workspace"):
            yield name, Project(str(_member(root, name, where)), where)
        else:
            yield name, _project(source, file.parent, where)


def _from_poetry(
    wants: Requirements, file: Path, platform: Platform
) -> Iterator[tuple[str, Project | Index]]:
    tool = _tool(file, "poetry")
    indexes = [index for index in tool.get("source", []) if "url" in index]
    for index in indexes:
        if (priority := index.get("priority", "primary")) == "supplemental":
            earlier = wants.index.get("extra-index-url", "")
            wants.index["extra-index-url"] = f"{earlier} {index['url']}".strip()
        elif priority != "explicit":
            _search(wants, _index(index, file), is_default=False)
    for name, given in tool.get("dependencies", {}).items():
        where = f"{name}, in [tool.poetry.dependencies] of {file}"
        source = not isinstance(given, str) and _choose(given, "markers", platform, where)
        if source and source.keys() & {"path", "git", "url"}:
            yield name, _project(source, file.parent, where)
        elif source and source.get("source", "pypi").lower() != "pypi":
            yield name, _named(indexes, source["source"], file, where)


def _choose(given: Table | list[Table], marker: str, platform: Platform, where: str) -> Table:
    options = given if isinstance(given, list) else [given]
    fitting = [source for source in options if platform.matches(source.get(marker))]
    places = [{k: s.get(k) for k in ("index", "source", "path", "git", "url")} for s in fitting]
    if any(place != places[0] for place in places):
        raise ConfigError(
            f"{where} has several sources for linux/{platform.architecture}. "
            "Give the lock file as requirements, or keep one."
        )
    return fitting[0] if fitting else {}


def _project(source: Table, folder: Path, where: str) -> Project:
    if "path" in source:
        return Project(str((folder / source["path"]).resolve()), where)
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        return Project(git_url(source["git"], revision, source.get("subdirectory")), where)
    if "url" in source:
        return Project(within(source["url"], source.get("subdirectory")), where)
    raise ConfigError(f"{where} is not a path, git, url, workspace or index source. Use one.")


def _member(root: Path, name: str, where: str) -> Path:
    for member in _members(root):
        its = files.read_toml(member / "pyproject.toml").get("project", {}).get("name", "")
        if canonicalize_name(its) == canonicalize_name(name):
            return member
    raise ConfigError(f"{where} is no member of the workspace in {root}. Add it to `members`.")


def _named(indexes: list[Table], name: str, file: Path, where: str) -> Index:
    for index in reversed(indexes):
        if index.get("name") == name:
            return _index(index, file)
    raise ConfigError(f"{where} comes from the index {name}, which that file lacks. Add it.")


def _index(table: Table, file: Path) -> Index:
    url = table["url"] if "://" in table["url"] else (file.parent / table["url"]).resolve().as_uri()
    return Index(table.get("name", ""), url)


def _search(wants: Requirements, index: Index, is_default: bool) -> None:
    """Have an index searched for every package, before the default one or in its place."""
    entry = f"{index.name}={index.url}".removeprefix("=")
    if is_default:
        wants.index["default-index"] = entry
    elif entry not in (earlier := wants.index.get("index", "")).split():
        wants.index["index"] = f"{earlier} {entry}".strip()
