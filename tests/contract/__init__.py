"""One suite that every target passes, with the real engine and real Dask processes."""
