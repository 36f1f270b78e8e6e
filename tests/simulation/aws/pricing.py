"""The Price List API and spot prices, neither of which moto has."""

import json
from datetime import UTC, datetime

from tests.simulation import published

_LINUX = {
    "productFamily": "Compute Instance",
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "tenancy": "Shared",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}
# Each type is listed once more for each of these, at another price.
_VARIANTS = {
    "operatingSystem": "Windows",
    "preInstalledSw": "SQL Std",
    "tenancy": "Dedicated",
    "capacitystatus": "UnusedCapacityReservation",
    "marketoption": "CapacityBlock",
    "licenseModel": "Bring your own license",
}


def _products():
    for name, price in published.AWS.items():
        yield "AmazonEC2", (plain := _LINUX | {"instanceType": name}), price
        yield from (("AmazonEC2", plain | {k: v}, 3 * price) for k, v in _VARIANTS.items())
    yield "AmazonEC2", {"productFamily": "Storage", "volumeApiName": "gp3"}, published.AWS_DISK
    yield "AmazonEC2", {"productFamily": "Storage", "volumeApiName": "io2"}, 0.125
    yield "AmazonEC2", {"productFamily": "Provisioned Throughput", "volumeApiName": "gp3"}, 40.96
    for usage, price in published.FARGATE.items():
        yield "AmazonECS", {"usagetype": f"USE1-Fargate-{usage}"}, price
    yield "AmazonVPC", {"group": "VPCPublicIPv4Address"}, published.ADDRESS
    yield "AmazonVPC", {"group": "VPCEndpoint"}, 0.01


def get_products(asked, page_size):
    def matches(attributes, condition):
        value = condition["Value"]
        assert len(value) <= 1024
        wanted = value.split(",") if condition["Type"] == "ANY_OF" else [value]
        return attributes.get(condition["Field"]) in wanted

    found = [
        _document(located, price * dearer)
        for service, attributes, price in _products()
        for region, dearer in {"us-east-1": 1, "eu-west-1": 1.1}.items()
        if service == asked["ServiceCode"] and (located := attributes | {"regionCode": region})
        if all(matches(located, condition) for condition in asked["Filters"])
    ]
    end = (start := int(asked.get("NextToken", 0))) + page_size
    return {"PriceList": found[start:end]} | ({"NextToken": str(end)} if end < len(found) else {})


def _document(attributes, price):
    def terms(dollars):
        return {
            "SKU.TERM": {"priceDimensions": {"RATE": {"pricePerUnit": {"USD": f"{dollars:.10f}"}}}}
        }

    offers = {"OnDemand": terms(price), "Reserved": terms(5000 * price)}
    return json.dumps({"product": {"attributes": attributes}, "terms": offers})


def spot_prices(asked):
    entry = {"AvailabilityZone": asked["AvailabilityZone"], "Timestamp": datetime.now(UTC)}
    return [
        entry | {"InstanceType": name, "SpotPrice": f"{price * published.AWS_SPOT_SHARE:.6f}"}
        for name, price in published.AWS.items()
        if name in asked["InstanceTypes"]
    ]
