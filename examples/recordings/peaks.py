"""Print the strongest frequency of each recording in a folder, or under s3://BUCKET/PREFIX."""

import io
import sys
from pathlib import Path

import numpy as np
from distributed import Client

RATE = 48_000  # Samples per second.


def list_files(source):
    if not source.startswith("s3://"):
        return sorted(str(path) for path in Path(source).glob("*.npy"))
    import boto3

    bucket, _, prefix = source.removeprefix("s3://").partition("/")
    found = boto3.resource("s3").Bucket(bucket).objects.filter(Prefix=prefix)
    return [f"s3://{bucket}/{each.key}" for each in found]


def read(file):
    if not file.startswith("s3://"):
        return np.load(file)
    import boto3

    bucket, _, key = file.removeprefix("s3://").partition("/")
    body = boto3.Session().client("s3").get_object(Bucket=bucket, Key=key)["Body"]
    return np.load(io.BytesIO(body.read()))


def peak(file):
    try:
        import cupy as xp  # The image of a GPU cluster has it.
    except ImportError:
        xp = np
    samples = xp.asarray(read(file))
    strongest = int(xp.abs(xp.fft.rfft(samples)).argmax())
    return f"{file}: {strongest * RATE / samples.size:.0f} Hz, by {xp.__name__}"


if __name__ == "__main__":
    with Client() as client:
        for line in client.gather(client.map(peak, list_files(sys.argv[1]))):
            print(line)
