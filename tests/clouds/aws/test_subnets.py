import pytest

from skystack.clouds.aws.lookups import choose_subnet

OUT = {"DestinationCidrBlock": "0.0.0.0/0", "State": "active"}
ROUTES = {
    "public": [OUT | {"GatewayId": "igw-1"}],
    "nat": [OUT | {"NatGatewayId": "nat-1"}],
    "isolated": [{"DestinationCidrBlock": "10.0.0.0/16", "GatewayId": "local"}],
    "cut-off": [OUT | {"GatewayId": "igw-1", "State": "blackhole"}],
    "vpn": [OUT | {"GatewayId": "vgw-1"}],
    "ipv6": [{"DestinationIpv6CidrBlock": "::/0", "GatewayId": "igw-1"}],
}


def subnet(name, free=100, zone="a", **more):
    """It has the route table of its name, or else the main one."""
    return {"SubnetId": name, "AvailabilityZone": zone, "AvailableIpAddressCount": free, **more}


def chosen(*subnets, zone="a", is_private=False, main="public"):
    tables = [{"Associations": [{"SubnetId": name}], "Routes": routes} for name, routes in ROUTES.items()]
    tables.append({"Associations": [{"Main": True}], "Routes": ROUTES[main]})
    return choose_subnet(subnets, tables, [zone] if zone else [], is_private=is_private)


@pytest.mark.parametrize("name", [name for name in ROUTES if name != "public"])
def test_a_public_node_needs_a_working_route_to_an_internet_gateway(name):
    assert chosen(subnet(name)) is None
    assert chosen(subnet(name), subnet("public", free=1)) == "public"


def test_a_subnet_without_a_table_of_its_own_follows_the_main_one():
    assert [chosen(subnet("x"), main=main) for main in ("public", "nat")] == ["x", None]


def test_only_the_zones_own_subnets_count():
    assert [chosen(subnet("x", zone="b"), zone=zone) for zone in ("a", "b", None)] == [None, "x", "x"]


@pytest.mark.parametrize("odd", [{"Ipv6Native": True}, {"OutpostArn": "arn:aws:outposts:::outpost/op-1"}])
def test_a_subnet_that_takes_no_ordinary_instance_is_passed_over(odd):
    assert chosen(subnet("odd", **odd), subnet("x", free=1)) == "x"


def test_the_default_subnet_comes_first_while_it_has_room_and_then_the_emptiest():
    others = subnet("x", free=200), subnet("y", free=300)
    assert [chosen(subnet("usual", free, DefaultForAz=True), *others) for free in (1, 0)] == ["usual", "y"]


def test_a_private_node_gets_a_private_subnet_with_a_way_out():
    subnets = subnet("public", free=300), subnet("isolated", free=200), subnet("nat")
    assert [chosen(*subnets[:n], is_private=True) for n in (3, 2, 1)] == ["nat", "isolated", "public"]
