"""Google's list prices. No SKU names a machine type, so a machine is the sum of its parts."""

import re
from collections.abc import Sequence

from daskstack.model.cluster import Place
from daskstack.targets.common.cloud.machine_types import MachineType
from daskstack.targets.common.cloud.prices import HOURS_A_MONTH, PriceList, Prices
from daskstack.targets.gcp import families
from daskstack.targets.gcp.api import Api, Document

COMPUTE_ENGINE = "6F81-5844-456A"

_FIELDS = "nextPageToken,skus(description,category/usageType,serviceRegions,pricingInfo)"
_SHARED_CORES = {"e2-micro": 0.25, "e2-small": 0.5, "e2-medium": 1}
# For each GiB, Google provisions 6 IOPS and 1.5 MiB/s beyond what is free, and bills them.
_HYPERDISK = {"hyperdisk capacity": 1, "hyperdisk iops": 6, "hyperdisk throughput": 1.5}
# What to call a SKU, by its description without the market and the place. Whatever is premium,
# reserved, committed or sole-tenant says so, and matches none.
_PARTS = {
    r"([a-z]\d\w?)(?: predefined| amd| arm| intel)? instance (core|ram)": r"\1 \2",
    r"([a-z]\d\w?)(?: amd)? custom instance (core|ram)": r"\1 custom \2",
    r"custom instance (core|ram)": r"n1 custom \1",
    r"([a-z]\d\w?)(?: amd)? custom extended instance ram": r"\1 extended ram",
    r"custom extended instance ram": "n1 extended ram",
    r"compute optimized(?: instance)? (core|ram)": r"c2 \1",
    r"nvidia (?:tesla )?([\w ]+) gpu": r"gpu \1",
    r"balanced pd capacity": "pd-balanced",
    r"hyperdisk balanced (capacity|iops|throughput)": r"hyperdisk \1",
    r"ssd backed local storage": "local disk",
    r"([a-z]\d\w?) instance local ssd": r"\1 local disk",
    r"rtx 6000[\w ]*": "gpu rtx pro 6000",
    r"external ip charge on a (?:standard )?vm": "address",
}
_MARKET = re.compile(r" attached to (spot )?preemptible vms|(spot )?preemptible ")
_PLACE = re.compile(r"( running)? in .*")


class GcpPrices(PriceList):
    """Prices machines from the Cloud Billing catalog, which is read whole."""

    def __init__(self, place: Place, api: Api) -> None:
        super().__init__(place)
        self._api, self._region = api, place.region

    def machines(self, types: Sequence[MachineType], spot_in: str | None = None) -> Prices:
        market = "spot " if spot_in else ""
        parts = {vm.name: {market + part: n for part, n in _parts(vm).items()} for vm in types}
        unit = self._look_up({part for its in parts.values() for part in its}, self._catalog)
        return {
            name: sum(unit[part] * amount for part, amount in its.items())
            for name, its in parts.items()
            if its.keys() <= unit.keys()
        }

    def disk(self, vm: MachineType) -> float | None:
        if families.disk_type(vm.name) == "pd-balanced":
            return self._one("pd-balanced")
        unit = self._look_up(_HYPERDISK, self._catalog)
        is_priced = _HYPERDISK.keys() <= unit.keys()
        return sum(unit[part] * n for part, n in _HYPERDISK.items()) if is_priced else None

    def address(self, spot: bool) -> float | None:
        return self._one("spot address" if spot else "address")

    def _one(self, part: str) -> float | None:
        return self._look_up([part], self._catalog).get(part)

    def _catalog(self, wanted: list[str]) -> Prices:
        where, found = f"cloudbilling:services/{COMPUTE_ENGINE}/skus", Prices()
        for sku in self._api.each(where, "skus", currencyCode="USD", fields=_FIELDS):
            is_here = {self._region, "global"} & set(sku.get("serviceRegions", []))
            if is_here and (part := _part_in(sku)):
                # One description can have two prices. The higher one keeps a cap.
                found[part] = max(_hourly(sku), found.get(part, 0))
        return found


def _parts(vm: MachineType) -> dict[str, float]:
    family = "n1" if vm.name.startswith("custom-") else families.family(vm.name)
    kind, gib = f"{family} custom" if "custom-" in vm.name else family, vm.memory / 2**30
    ordinary = vm.cpus * (6.5 if family == "n1" else 8) if vm.name.endswith("-ext") else gib
    gpu = re.sub(r"nvidia-(tesla-)?", "", vm.gpu_type).replace("-", " ")
    parts = {
        f"{kind} core": _SHARED_CORES.get(vm.name, vm.cpus),
        f"{kind} ram": min(gib, ordinary),
        f"{family} extended ram": max(gib - ordinary, 0),
        f"gpu {gpu}": vm.gpus,
        families.local_disk_part(vm.name): vm.local_disk_gib,
    }
    return {part: amount for part, amount in parts.items() if amount}


def _part_in(sku: Document) -> str | None:
    text, usage = sku["description"].lower(), sku.get("category", {}).get("usageType")
    market = "spot " if usage == "Preemptible" or _MARKET.search(text) else ""
    text = _PLACE.sub("", _MARKET.sub("", text))
    for pattern, part in _PARTS.items():
        if usage in ("OnDemand", "Preemptible") and (match := re.fullmatch(pattern, text)):
            return market + match.expand(part)
    return None


def _hourly(sku: Document) -> float:
    """Return the price of a SKU's dearest tier, since the first may be free."""
    prices = [0.0]
    for terms in (each["pricingExpression"] for each in sku.get("pricingInfo", [])):
        hours = HOURS_A_MONTH if terms["usageUnit"].endswith("mo") else 1
        for money in (tier["unitPrice"] for tier in terms.get("tieredRates", [])):
            prices.append((int(money.get("units", 0)) + money.get("nanos", 0) / 1e9) / hours)
    return max(prices)
