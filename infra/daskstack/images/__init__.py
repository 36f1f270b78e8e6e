"""From an environment to a pinned image: lock, build, push."""

from daskstack.images.build import Image, build, is_built, resolve
from daskstack.images.edits import edited_since

__all__ = ["Image", "build", "edited_since", "is_built", "resolve"]
