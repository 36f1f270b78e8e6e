"""From an environment to a pinned image: lock, build, push."""

from daskstack.images.build import Image, build, is_built, resolve

__all__ = ["Image", "build", "is_built", "resolve"]
