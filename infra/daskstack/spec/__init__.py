"""Settings: one schema for stack config, files, `-c` and keywords. Nothing here does I/O."""

from daskstack.spec.models import TARGETS, ImageSpec, Spec
from daskstack.spec.settings import Settings, check_name, merge, normalise, validate

__all__ = [
    "TARGETS",
    "ImageSpec",
    "Settings",
    "Spec",
    "check_name",
    "merge",
    "normalise",
    "validate",
]
