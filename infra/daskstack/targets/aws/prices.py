"""AWS's list prices, from the Price List API and from EC2's spot prices."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from daskstack.model.cluster import Place
from daskstack.targets.aws.api import Api
from daskstack.targets.cloud.machine_types import MachineType
from daskstack.targets.cloud.prices import HOURS_A_MONTH, PriceList, Prices

API_REGION = "us-east-1"  # It has the prices of every commercial region.
TYPES_AT_ONCE = 50  # A filter's value holds 1,024 characters.

_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}


class AwsPrices(PriceList):
    """Prices EC2 instances, gp3 disks and public addresses."""

    def __init__(self, place: Place, ec2: Api) -> None:
        super().__init__(place)
        self._ec2, self._api = ec2, Api(API_REGION, attempts=3)

    def machines(self, types: Sequence[MachineType], spot_in: str | None = None) -> Prices:
        if not spot_in:
            return self._look_up([vm.name for vm in types], self._on_demand)
        keys = {f"{spot_in}/{vm.name}": vm.name for vm in types}
        found = self._look_up(keys, partial(self._spot, spot_in))
        return {keys[key]: price for key, price in found.items()}

    def disk(self, vm: MachineType) -> float | None:
        monthly = self._one("gp3", "AmazonEC2", productFamily="Storage", volumeApiName="gp3")
        return monthly and monthly / HOURS_A_MONTH

    def address(self, spot: bool) -> float | None:
        return self._one("address", "AmazonVPC", group="VPCPublicIPv4Address")

    def _one(self, key: str, service: str, **attributes: str) -> float | None:
        def fetch(keys: list[str]) -> Prices:
            return {
                key: max((price for _, price in self._products(service, attributes)), default=0)
            }

        return self._look_up([key], fetch).get(key)

    def _on_demand(self, names: list[str]) -> Prices:
        found: Prices = {}
        for start in range(0, len(names), TYPES_AT_ONCE):
            wanted = _LINUX | {"instanceType": ",".join(names[start : start + TYPES_AT_ONCE])}
            for attributes, price in self._products("AmazonEC2", wanted):
                name = attributes["instanceType"]
                found[name] = max(price, found.get(name, 0))
        return found

    def _spot(self, zone: str, keys: list[str]) -> Prices:
        history = self._ec2.each(
            "ec2.describe_spot_price_history",
            "SpotPriceHistory",
            AvailabilityZone=zone,
            InstanceTypes=[key.partition("/")[2] for key in keys],
            ProductDescriptions=["Linux/UNIX"],
            StartTime=datetime.now(UTC),
        )
        history.sort(key=lambda entry: entry["Timestamp"])
        return {f"{zone}/{entry['InstanceType']}": float(entry["SpotPrice"]) for entry in history}

    def _products(self, service: str, wanted: dict[str, str]) -> Iterator[tuple[Any, float]]:
        """Yield each matching product's attributes, with each of its prices on demand."""
        search = [
            {"Type": "ANY_OF" if "," in value else "TERM_MATCH", "Field": field, "Value": value}
            for field, value in (wanted | {"regionCode": self._ec2.region}).items()
        ]
        listed = self._api.each(
            "pricing.get_products", "PriceList", ServiceCode=service, Filters=search
        )
        for product in map(json.loads, listed):
            for term in product["terms"].get("OnDemand", {}).values():
                for part in term["priceDimensions"].values():
                    yield (
                        product["product"]["attributes"],
                        float(part["pricePerUnit"].get("USD", 0)),
                    )
