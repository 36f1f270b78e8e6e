"""Write Parquet, read it, shuffle and group on a cluster, and check the answer against pandas.

    daskstack run -- python examples/dataframe_job.py

The Parquet files stay in the workers' memory, since containers share no disk. With a bucket,
`to_parquet` and `read_parquet` work as usual.
"""

import io

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

PARTITIONS, ROWS = 8, 50_000


def make_orders(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"customer": random.integers(1000, size=ROWS), "cents": random.integers(10_000, size=ROWS)}
    )


def write_parquet(seed):
    return make_orders(seed).to_parquet()


def read_parquet(file):
    return pd.read_parquet(io.BytesIO(file))


def main():
    with Client() as client:
        files = client.persist([dask.delayed(write_parquet)(seed) for seed in range(PARTITIONS)])
        parts = [dask.delayed(read_parquet)(file) for file in files]
        orders = dd.from_delayed(parts, meta=make_orders(0).head(0)).shuffle("customer").persist()
        totals = orders.groupby("customer").cents.sum().compute().sort_index()
        workers = len(client.nthreads())

    expected = pd.concat(map(make_orders, range(PARTITIONS))).groupby("customer").cents.sum()
    pd.testing.assert_series_equal(totals, expected)
    print(f"{PARTITIONS * ROWS:,} rows on {workers} workers: {len(totals)} totals match pandas")


if __name__ == "__main__":
    main()
