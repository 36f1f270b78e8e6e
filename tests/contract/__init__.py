"""One suite that every target passes, with the real engine and real Dask processes.

`pytest -k test_failure_` runs the tests of the five failures that daskstack exists to end.
"""
