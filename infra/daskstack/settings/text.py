"""Settings as text: a YAML file, `-c KEY=VALUE`, and Pulumi's stack config.

YAML's own types would turn `12:00:00` into 43200 and `3.10` into 3.1. So every scalar stays the
text that was typed, and the schema reads it. Only `dask_config` gets YAML's types, and a `null`
is no value, except in `environ` and `tags`.
"""

import json
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import yaml

from daskstack.errors import ConfigError
from daskstack.model.cluster import PROJECT
from daskstack.settings.schema import MAPPINGS, POOLS, Settings, canonical, keys_with, normalise
from daskstack.settings.traits import Shape

NODE_LIMIT = 20_000
TEXT_LIMIT = 4 * 2**20
# Pulumi passes all config in one environment variable, and Linux caps those at 128 KiB.
STACK_CONFIG_LIMIT = 127 * 1024

_LISTS = keys_with(Shape.LIST)
_AS_TEXT, _TYPED = keys_with(Shape.TEXT_MAPPING), keys_with(Shape.TYPED_MAPPING)
_STACK_FILE_KEYS = {"config", "encryptionsalt", "secretsprovider", "encryptedkey"}
_MERGE_TAG = "tag:yaml.org,2002:merge"
_NULL_TAG = "tag:yaml.org,2002:null"
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}


class _Scalars(Enum):
    TEXT = auto()
    TEXT_OR_NULL = auto()
    TYPED = auto()


def _scalars_of(key: str) -> _Scalars:
    if key in _TYPED:
        return _Scalars.TYPED
    return _Scalars.TEXT if key in _AS_TEXT else _Scalars.TEXT_OR_NULL


def from_file(text: str, source: str) -> Settings:
    document = _Reader(source, holds_settings=True).read(text, _Scalars.TEXT_OR_NULL) or {}
    if not isinstance(document, dict):
        raise ConfigError(f"{source} is not a mapping. Write one setting a line: `n_workers: 4`.")
    if not document or not document.keys() <= _STACK_FILE_KEYS:
        return normalise(document)
    config = document.get("config") or {}
    if not isinstance(config, dict):
        raise ConfigError(f"{source}: config is not a mapping of settings. Check its indentation.")
    for key, value in config.items():
        if _is_encrypted(value):
            raise ConfigError(
                f"{source}: {key} is encrypted for its own stack. Leave it out, and pass it by -c."
            )
    return from_stack_config(config)


def read_yaml(text: str, source: str) -> Any:
    """Read any YAML, and keep every scalar as text."""
    return _Reader(source).read(text, _Scalars.TEXT)


def _is_encrypted(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return list(value) == ["secure"] or any(map(_is_encrypted, value.values()))


def from_pair(pair: str) -> Settings:
    """Read `KEY=VALUE`, or `KEY.NAME=VALUE` for one entry of a mapping, such as a pool."""
    path, equals, text = pair.partition("=")
    key, dot, name = path.partition(".")
    key = canonical(key)
    if not equals or not key:
        raise ConfigError(f"-c {pair!r} is not KEY=VALUE. Write it like -c n_workers=4.")
    if key == "max_cost" and not text.strip():  # A shell turns `$5` into nothing.
        raise ConfigError(
            "-c max_cost= has no amount, perhaps because your shell read $5 as a variable. "
            "Write -c max_cost=5, or -c max_cost=none for no cap."
        )
    if not dot:
        return normalise({key: _structured(key, text)})
    if key not in MAPPINGS:
        raise ConfigError(f"-c {path}: only {', '.join(MAPPINGS)} have named entries.")
    if key == POOLS:
        pool, dot, inner = name.partition(".")
        own = from_pair(f"{inner}={text}") if dot else _structured(key, text)
        return normalise({key: {pool: own}})
    value = _Reader(f"-c {path}").read(text, _Scalars.TYPED) if key in _TYPED else text
    return normalise({key: {name: value}})


def from_stack_config(config: Mapping[str, Any]) -> Settings:
    """Read a stack's config. Pulumi gives each value as text, and a structured one as JSON."""
    settings = {}
    for qualified, value in config.items():
        namespace, _, key = qualified.rpartition(":")
        if namespace in ("", PROJECT):
            settings[key] = _from_pulumi(canonical(key), value) if isinstance(value, str) else value
    return normalise(settings)


def to_stack_config(settings: Settings) -> dict[str, str]:
    return {
        f"{PROJECT}:{key}": value if isinstance(value, str) else json.dumps(_quoted(key, value))
        for key, value in settings.items()
    }


def check_size(settings: Settings) -> None:
    """Refuse settings that Pulumi could not pass to the program."""
    sizes = {}
    for key, value in to_stack_config(settings).items():
        escapes = 5 * sum(map(value.count, "<>&"))  # Go's JSON writes each of these in six bytes.
        sizes[key] = len(json.dumps({key: value}, ensure_ascii=False).encode()) + escapes
    if (total := sum(sizes.values())) > STACK_CONFIG_LIMIT:
        largest = max(sizes, key=lambda key: sizes[key]).removeprefix(f"{PROJECT}:")
        raise ConfigError(
            f"The settings take {total} bytes once Pulumi has escaped them, and the limit is "
            f"{STACK_CONFIG_LIMIT}. Shorten {largest}, for example by moving its text to a file."
        )


def _quoted(key: str, value: Any) -> Any:
    if key in _AS_TEXT:
        return {name: str(item) for name, item in value.items()}
    return value


def _from_pulumi(key: str, text: str) -> Any:
    if key not in MAPPINGS:
        return _structured(key, text)
    try:
        # Pulumi has read 0123 as 83 by now. As floats, such numbers are refused instead of kept.
        return json.loads(text, parse_int=int if key in (*_TYPED, POOLS) else float)
    except ValueError:
        return _structured(key, text)


def _structured(key: str, text: str) -> Any:
    if (key in MAPPINGS and text) or (key in _LISTS and text.lstrip().startswith("[")):
        return _Reader(key).read(text, _scalars_of(key))
    return text


class _Reader:
    """Builds plain values from YAML, refusing repeated keys and unbounded aliases."""

    def __init__(self, source: str, holds_settings: bool = False) -> None:
        self.source = source
        self.holds_settings = holds_settings
        self.budget, self.text_budget = NODE_LIMIT, TEXT_LIMIT

    def read(self, text: str, scalars: _Scalars) -> Any:
        try:
            documents = [self._build(node, scalars) for node in yaml.compose_all(text)]
        except RecursionError:
            raise ConfigError(f"{self.source} nests or aliases without end. Flatten it.") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            if stray := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):  # Not in a comment.
                line = text.count("\n", 0, stray.end()) + 1
                raise self._error(line, "this has a no-break space. Type a plain one") from None
            if "'\\t'" in str(error.problem):
                raise self._error(line, "YAML does not allow a tab here. Use spaces") from None
            raise self._error(line, f"{error.problem}. Check its quotes and indentation") from None
        except yaml.YAMLError:
            raise ConfigError(f"{self.source} holds control characters. Is it YAML?") from None
        documents = [document for document in documents if document != ""]
        if len(documents) > 1:
            raise ConfigError(f"{self.source} holds several YAML documents. Keep one.")
        return documents[0] if documents else ""

    def _build(self, node: yaml.Node, scalars: _Scalars) -> Any:
        self._spend(node)
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, scalars)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, scalars) for item in node.value]
        if scalars is _Scalars.TEXT_OR_NULL and node.tag == _NULL_TAG and node.value:
            return None
        if scalars is _Scalars.TYPED and node.tag in _TYPED_TAGS and ":" not in node.value:
            try:
                return yaml.safe_load(node.value)
            except ValueError:
                problem = "this looks like a number, but is not one. Quote it"
                raise self._error(node.start_mark.line + 1, problem) from None
        # JSON writes a character such as an emoji as two escapes, and PyYAML leaves them apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _spend(self, node: yaml.Node) -> None:
        self.budget -= 1
        self.text_budget -= len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.budget < 0 or self.text_budget < 0:
            limit = f"{NODE_LIMIT} values" if self.budget < 0 else f"{TEXT_LIMIT} characters"
            raise ConfigError(f"{self.source} expands past {limit}. Check its aliases.")

    def _build_mapping(self, node: yaml.MappingNode, scalars: _Scalars) -> dict[str, Any]:
        # At the top of a file, `n-workers` and `n_workers` are one key.
        spelling = canonical if self.holds_settings else str
        self.holds_settings = False
        seen = set()
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(line, "a key must be plain text. Quote it")
            if spelling(key.value) in seen:
                raise self._error(line, f"{key.value} is given twice. Keep one")
            seen.add(spelling(key.value))
            self.text_budget -= len(key.value)
            name = canonical(key.value.removeprefix(f"{PROJECT}:"))
            is_setting = scalars is _Scalars.TEXT_OR_NULL and isinstance(value, yaml.MappingNode)
            built = self._build(value, _scalars_of(name) if is_setting else scalars)
            if key.tag != _MERGE_TAG:
                own[key.value] = built
                continue
            for merged in built if isinstance(built, list) else [built]:
                if not isinstance(merged, dict):
                    raise self._error(line, "<< takes a mapping or a list of them. Quote it")
                inherited = merged | inherited  # In YAML, the earlier mapping wins.
        return inherited | own

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.source}, line {line}: {problem}.")
