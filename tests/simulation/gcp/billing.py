"""Compute Engine's SKUs in the Cloud Billing catalog, worded as Google words them."""

from tests.simulation import published

# A core and a GiB of memory: on demand, and then spot. They add up to the published prices.
_FAMILIES = {
    "E2 Instance": (0.02181159, 0.00292353, 0.01091, 0.001461),
    "N1 Predefined Instance": (0.031611, 0.004237, 0.01016, 0.001362),
    "N2 Instance": (0.031611, 0.004237, 0.01126, 0.00151),
    "N2 Custom Instance": (0.033174, 0.004446),
    "N2D AMD Instance": (0.027502, 0.003686),
    "N4 Instance": (0.03119, 0.00354),
    "Compute optimized": (0.033982, 0.004555),
    "C4A Arm Instance": (0.03086, 0.00351),
    "T2A Arm Instance": (0.0249, 0.0034),
    "G2 Instance": (0.024988212, 0.002927448, 0.01158, 0.001357),
    "A2 Instance": (0.031611, 0.004237),
    "A3 Instance": (0.025498, 0.00222),
    "N2 Sole Tenancy Instance": (1, 1),
    "Sole Tenancy Premium for N2 Sole Tenancy Instance": (1, 1),
    "N2 Custom Extended Instance": (1, 1),
}
_GPUS = {"L4": (0.560040239, 0.2595), "Tesla T4": (0.35,), "Tesla A100": (2.933908,)}
_GPUS["H100 80GB"] = (9.796551,)
_MONTHLY = {
    "Balanced PD Capacity": published.GCP_DISKS["pd-balanced"],
    "Regional Balanced PD Capacity": 0.2,
    "Hyperdisk Balanced Capacity in Iowa": 0.08,
    "Hyperdisk Balanced IOPS in Iowa": 0.005,
    "Hyperdisk Balanced Throughput in Iowa": 0.04,
    "SSD backed Local Storage": 0.08,
}


def skus():
    for region, place, dearer in [("europe-west4", "EMEA", 1.1), ("us-central1", "Americas", 1)]:
        for description, usage, price, unit in _regional(place):
            yield _sku(description, usage, [region], unit, price * dearer)
    charge = "External IP Charge on a {} VM"
    yield _sku(charge.format("Standard"), "OnDemand", ["global"], "h", 0, published.ADDRESS)
    spot = charge.format("Spot Preemptible")
    yield _sku(spot, "OnDemand", ["global"], "h", published.GCP_SPOT_ADDRESS)


def _regional(place):
    for family, prices in _FAMILIES.items():
        kinds = [(m, part) for m in ("", "Spot Preemptible ") for part in ("Core", "Ram")]
        for (market, part), price in zip(kinds, prices, strict=False):
            usage = "Preemptible" if market else "OnDemand"
            yield f"{market}{family} {part} running in {place}", usage, price, "h"
    for gpu, (price, *spot) in _GPUS.items():
        yield f"Nvidia {gpu} GPU running in {place}", "OnDemand", price, "h"
        yield f"Reserved Nvidia {gpu} GPU in {place} in Calendar Mode", "OnDemand", 99, "h"
        yield f"Commitment v1: Nvidia {gpu} GPU running in {place}", "Commit1Yr", 99, "h"
        for each in spot:
            attached = f"Nvidia {gpu} GPU attached to Spot Preemptible VMs running in {place}"
            yield attached, "Preemptible", each, "h"
    yield from ((name, "OnDemand", price, "GiBy.mo") for name, price in _MONTHLY.items())


def _sku(description, usage, regions, unit, *tiers):
    rates = [{"unitPrice": {"units": str(int(p)), "nanos": round(p % 1 * 1e9)}} for p in tiers]
    return {
        "description": description,
        "category": {"usageType": usage},
        "serviceRegions": regions,
        "pricingInfo": [{"pricingExpression": {"usageUnit": unit, "tieredRates": rates}}],
    }
