"""Every message says what failed, the evidence, and the next step."""


class DaskStackError(Exception):
    exit_status = 1


class ConfigError(DaskStackError):
    """Bad input. Nothing was created or changed."""

    exit_status = 2


class VersionMismatchError(DaskStackError):
    """The two sides run a different dask, distributed or Python minor."""


class MissingExtraError(ConfigError):
    def __init__(self, feature: str, extra: str, module: str | None) -> None:
        super().__init__(
            f"{feature} needs {module}, which is not installed. "
            f"Add it with: pip install 'daskstack[{extra}]'"
        )


class LeakError(DaskStackError):
    """Something is, or may be, still running that should not be."""

    exit_status = 3


class Shutdown(Exception):
    """Ends the main loop of a node or a keeper. It is not an error, and its message says why."""
