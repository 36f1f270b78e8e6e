"""Every message says what failed, the evidence, and the next step."""


class DaskStackError(Exception):
    exit_status = 1


class ConfigError(DaskStackError):
    """Bad input. Nothing was created or changed."""

    exit_status = 2


class VersionMismatchError(DaskStackError):
    """The two sides run a different dask, distributed or Python minor."""


class LeakError(DaskStackError):
    """Something is, or may be, still running that should not be."""

    exit_status = 3
