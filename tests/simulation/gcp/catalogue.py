"""The machine types on offer, and the rules of Google's documentation for an instance."""

import re

from tests.simulation.gcp.discovery import invalid

REGIONS = ("us-central1", "europe-west4", "europe-north1")
WITHOUT_TIMERS = ("europe-north1",)
# Each has its CPUs, the zones that offer it, and perhaps a GPU that comes with it.
MACHINE_TYPES = {
    "e2-standard-2": (2, "abc"),
    "e2-standard-4": (4, "abc"),
    "e2-highcpu-4": (4, "abc"),
    "e2-highmem-4": (4, "abc"),
    "e2-medium": (2, "abc"),
    "n1-standard-4": (4, "abc"),
    "n1-standard-8": (8, "abc"),
    "n2-highmem-8": (8, "abc"),
    "n2d-standard-4": (4, "abc"),
    "c2-standard-4": (4, "abc"),
    "n2-standard-4": (4, "abc"),
    "n4-standard-4": (4, "abc"),
    "t2a-standard-4": (4, "ab"),
    "c4a-standard-2": (2, "ab"),
    "g2-standard-4": (4, "bc", "nvidia-l4", 1),
    "g2-standard-8": (8, "bc", "nvidia-l4", 1),
    "a2-highgpu-1g": (12, "c", "nvidia-tesla-a100", 1),
    "a3-highgpu-8g": (208, "c", "nvidia-h100-80gb", 8),
}
ACCELERATOR_TYPES = {"nvidia-tesla-t4": "bc", "nvidia-l4": "bc", "nvidia-tesla-a100": "c"}
QUOTAS = (
    "CPUS",
    "N2_CPUS",
    "T2A_CPUS",
    "SSD_TOTAL_GB",
    "IN_USE_ADDRESSES",
    "NVIDIA_L4_GPUS",
    "NVIDIA_T4_GPUS",
)


def describe(name):
    custom = re.fullmatch(r"n2-custom-(\d+)-\d+", name)
    return (int(custom[1]), "abc") if custom else MACHINE_TYPES.get(name)


def memory_mib(name):
    if "custom" in name:
        return int(name.rpartition("-")[2])
    odd = {"a2-highgpu-1g": 85, "a3-highgpu-8g": 1872, "e2-medium": 4}
    per_cpu = {"standard": 3.75 if name.startswith("n1") else 4, "highcpu": 1, "highmem": 8}
    return int(1024 * (odd.get(name) or per_cpu[name.split("-")[1]] * describe(name)[0]))


def offers(kind):
    for region in REGIONS:
        if kind == "acceleratorTypes":
            for name, zones in ACCELERATOR_TYPES.items():
                yield from ({"name": name, "zone": f"{region}-{zone}"} for zone in zones)
            continue
        for name, (cpus, zones, *gpu) in MACHINE_TYPES.items():
            described = {
                "name": name,
                "guestCpus": cpus,
                "memoryMb": memory_mib(name),
                "isSharedCpu": name == "e2-medium",
                "architecture": "ARM64" if is_arm(name) else "X86_64",
            }
            if name == "a3-highgpu-8g":
                described["bundledLocalSsds"] = {"partitionCount": 16}
            if gpu:
                described["accelerators"] = [
                    {"guestAcceleratorType": gpu[0], "guestAcceleratorCount": gpu[1]}
                ]
            yield from (described | {"zone": f"{region}-{zone}"} for zone in zones)


def is_arm(name):
    return name.startswith(("t2a", "c4a"))


def gpus_of(properties):
    bundled = describe(last(properties["machineType"]))[3:]
    attached = properties.get("guestAccelerators", [])
    return sum(bundled) + sum(each["acceleratorCount"] for each in attached)


def check_machine(properties):
    """`properties` is an instance, or a template's."""
    name, scheduling = last(properties["machineType"]), properties["scheduling"]
    (disk,), spot = properties["disks"], scheduling.get("provisioningModel") == "SPOT"
    made = disk["initializeParams"]
    kind, image = last(made["diskType"]), made["sourceImage"]
    terminates = scheduling["onHostMaintenance"] == "TERMINATE"
    stays_down = scheduling.get("preemptible") and not scheduling.get("automaticRestart")
    attached, hyperdisk = properties.get("guestAccelerators"), kind.startswith("hyperdisk")
    values = (each["value"] for each in properties["metadata"]["items"])
    rules = {
        "GPUs need TERMINATE": terminates or not gpus_of(properties),
        "an E2 must MIGRATE unless it is spot": spot or not (terminates and name.startswith("e2")),
        "spot needs preemptible, TERMINATE and no restart": not spot or (terminates and stays_down),
        "only an N1 takes accelerators": name.startswith("n1") or not attached,
        f"{name} cannot boot from {kind}": hyperdisk == name.startswith(("n4", "c4")),
        "the image is for another architecture": ("arm64" in image) == is_arm(name),
        "a value of metadata is too long": all(len(value) <= 2**18 for value in values),
    }
    for rule, holds in rules.items():
        if not holds:
            raise invalid(rule)
    check_labels(properties)


def check_policies(instance, policies):
    """Refuse what the organisation's policies forbid."""
    project = re.search(r"projects/[^/]+", instance["disks"][0]["initializeParams"]["sourceImage"])
    trusted = policies.get("compute.trustedImageProjects", {}).get("listPolicy", {})
    broken = {
        "compute.requireShieldedVm": not instance.get("shieldedInstanceConfig", {}).get(
            "enableSecureBoot"
        ),
        "compute.vmExternalIpAccess": instance["networkInterfaces"][0].get("accessConfigs"),
        "compute.trustedImageProjects": project[0] not in trusted.get("allowedValues", []),
    }
    for name in policies:
        if broken.get(name):
            raise invalid(f"Constraint constraints/{name} violated")


def check_labels(item):
    for key, value in item.get("labels", {}).items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
            raise invalid(f"{key}={value} is not a label")


def check_name(name, longest=63):
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name) or len(name) > longest:
        raise invalid(f"{name} is not a name")


def last(link):
    return link.rpartition("/")[2]
