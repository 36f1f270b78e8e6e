"""The JSON form of the model."""

from copy import copy
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The base of every stored or transmitted value."""


def stored_default(default: T) -> T:
    """Declare a default that format 1 writes out. New fields take a plain default instead."""
    field: T = msgspec.field(default_factory=lambda: copy(default))
    return field


def dumps(value: object) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def loads(text: str | bytes, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind)


def loads_optional(text: str | bytes, kind: type[T]) -> T | None:
    value: T | None = msgspec.json.decode(text, type=kind | None)
    return value


def timestamp(seconds: float | None) -> str | None:
    """Format a time as outputs and `--json` give it."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
