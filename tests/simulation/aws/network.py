"""Where a machine's packets can go: security groups in both directions, and routes."""

from ipaddress import ip_address, ip_network

from tests.simulation.aws.machine import AwsMachine

SERVICE_ADDRESS = "192.0.2.1"  # It stands for the public address of any AWS service.


def admits(source, machine, port):
    """`source` is a machine, or an address outside."""
    if isinstance(source, AwsMachine):
        leaves = _passes(source, "egress", machine, port)
    else:
        inside = ip_address(source) in ip_network(_network(machine).cidr_block)
        leaves = inside or _uses_gateway(machine, source)  # The replies need a way back.
    return leaves and _passes(machine, "ingress", source, port)


def reaches(machine, service):
    ec2 = machine.record.ec2_backend
    if not _passes(machine, "egress", SERVICE_ADDRESS, 443):
        return False
    route = _route(machine, SERVICE_ADDRESS)
    return (
        _uses_gateway(machine, SERVICE_ADDRESS)
        or bool(route and route.nat_gateway)
        or any(
            each.vpc_id == machine.record.vpc_id and f".{service}" in each.service_name
            for each in ec2.vpc_end_points.values()
        )
    )


def _uses_gateway(machine, address):
    gateway = getattr(_route(machine, address), "gateway", None)
    attached = gateway and getattr(gateway, "vpc", None) is _network(machine)
    return bool(attached and machine.public_address)


def _route(machine, address):
    record = machine.record
    tables = record.ec2_backend.describe_route_tables(filters={"vpc-id": [record.vpc_id]})
    own = [table for table in tables if record.subnet_id in str(table.associations)]
    (table,) = own or [table for table in tables if table.main_association_id]
    blocks = {
        ip_network(r.destination_cidr_block): r for r in table.routes if r.destination_cidr_block
    }
    matching = [block for block in blocks if ip_address(address) in block]
    return blocks[max(matching, key=lambda block: block.prefixlen)] if matching else None


def _passes(machine, direction, peer, port):
    def matches(rule):
        in_range = rule.ip_protocol == "tcp" and int(rule.from_port) <= port <= int(rule.to_port)
        if rule.ip_protocol != "-1" and not in_range:
            return False
        is_machine = isinstance(peer, AwsMachine)
        if is_machine and (rule.source_group or {}).get("GroupId") in peer.groups:
            return True
        block = (rule.ip_range or {}).get("CidrIp")
        return block and ip_address(peer.address if is_machine else peer) in ip_network(block)

    groups = map(machine.record.ec2_backend.get_security_group_from_id, machine.groups)
    return any(matches(rule) for group in groups for rule in getattr(group, f"{direction}_rules"))


def _network(machine):
    return machine.record.ec2_backend.get_vpc(machine.record.vpc_id)
