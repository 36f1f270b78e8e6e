"""How long the clouds take. These times are modelled: docs/benchmarks.md gives their sources."""

import threading
import time

CALL_SECONDS = 0.1
SLOW_CALLS = {  # By the permission that they take.
    "ec2:RunInstances": 1.5,
    "ec2:CreateVpc": 10,
    "compute.networks.create": 20,
    "compute.subnetworks.create": 25,
}
GRANT_SECONDS = {"aws": 10, "gcp": 120}
BOOT_SECONDS = 4.9 + 22.8  # Pending, and then starting the system.
DOWNLOAD_RATE, UNPACK_RATE = 1.5e9 / 8, 1.5e9 / 37.5  # Compressed bytes a second.
UPLOAD_RATE = 100e6 / 8


def pull_seconds(layer_sizes):
    """Docker unpacks one layer at a time, in order, and downloads the later ones meanwhile."""
    downloaded = unpacked = 0
    for size in layer_sizes:
        downloaded += size / DOWNLOAD_RATE
        unpacked = max(unpacked, downloaded) + size / UNPACK_RATE
    return unpacked


class Delays:
    """Holds back the answers to the deployer's calls."""

    def __init__(self):
        self._call = threading.local()
        self._link = threading.Lock()  # Uploads share one.
        self._granted = 0

    def note(self, permission):
        """Called under the cloud's lock, so the wait itself is left to `hold`."""
        seconds = SLOW_CALLS.get(permission, CALL_SECONDS)
        if permission == "iam:AddRoleToInstanceProfile":
            self._granted = time.time()
        if permission == "ec2:RunInstances":  # EC2 refuses a profile that it has not heard of.
            seconds += max(self._granted + GRANT_SECONDS["aws"] - time.time(), 0)
        self._call.seconds = max(seconds, getattr(self._call, "seconds", 0))

    def hold(self, request):
        seconds = vars(self._call).pop("seconds", 0)
        time.sleep(min(seconds, CALL_SECONDS) if vars(self._call).pop("dry", False) else seconds)
        if request.path.startswith("/v2/") and request.content_length:
            with self._link:
                time.sleep(request.content_length / UPLOAD_RATE)

    def note_dry_run(self):
        self._call.dry = True
