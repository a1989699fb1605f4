"""Placement groups, a launch template's interfaces and Elastic IPs, as AWS documents them."""

import copy
import secrets
from dataclasses import replace
from typing import Any

from moto.core.responses import ActionResult, EmptyResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import Instance
from moto.ec2.responses import EC2Response

from support.rig import roles
from support.rig.fleet import Fleet
from support.rig.regions import Region
from support.rig.wire import Answer, Call, json_answer

Params = dict[str, Any]


class FabricCalls(EC2Response):
    _home: Region
    _fleet: Fleet

    def create_placement_group(self) -> ActionResult:
        name, tags = self.params["GroupName"], self._parse_tag_specification().get("placement-group", {})
        group = self._home.placement_groups[name] = {
            "GroupName": name,
            "GroupId": f"pg-{secrets.token_hex(9)[:17]}",
            "State": "available",
            "Strategy": self.params["Strategy"],
            "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
        }
        return ActionResult({"PlacementGroup": group})

    def describe_placement_groups(self) -> ActionResult:
        groups = [_group(self._home, name) for name in self.params.get("GroupNames") or self._home.placement_groups]
        for key, values in self._filters_from_querystring().items():
            groups = [g for g in groups if any(f"tag:{t['Key']}" == key and t["Value"] in values for t in g["Tags"])]
        return ActionResult({"PlacementGroups": groups})

    def delete_placement_group(self) -> ActionResult:
        name = _group(self._home, self.params["GroupName"])["GroupName"]
        if any(instance.placement.group_name == name for instance in self._home.instances()):
            raise EC2ClientError("InvalidPlacementGroup.InUse", f"The placement group '{name}' is in use.")
        del self._home.placement_groups[name]
        return EmptyResult()

    def create_tags(self) -> ActionResult:
        """moto takes a placement group's id for none."""
        for group in self._home.placement_groups.values():
            if self.params["Resources"] == [group["GroupId"]]:
                group["Tags"] = list({tag["Key"]: tag for tag in (*group["Tags"], *self.params["Tags"])}.values())
                return EmptyResult()
        return super().create_tags()

    def create_launch_template(self) -> ActionResult:
        given = copy.deepcopy(self.params["LaunchTemplateData"].get("TagSpecifications", []))
        answer = super().create_launch_template()
        # moto adds the template's own tags to those that it hands on.
        template = self.ec2_backend.get_launch_template(answer.result["LaunchTemplate"]["LaunchTemplateId"])
        template.default_version().data["TagSpecifications"] = given
        return answer

    def allocate_address(self) -> ActionResult:
        self.params["Address"] = self._fleet.public_address()
        return super().allocate_address()

    def associate_address(self) -> ActionResult:
        answer = super().associate_address()
        (address,) = self.ec2_backend.address_by_association([answer.result["AssociationId"]])
        address.instance = address.eni.instance
        self._fleet.vms[address.instance.id].plug(address.public_ip)
        self._fleet.offline.discard(address.instance.id)
        return answer

    def disassociate_address(self) -> ActionResult:
        (address,) = self.ec2_backend.address_by_association([self.params["AssociationId"]])
        self._fleet.offline.add(address.instance.id)
        return super().disassociate_address()

    def release_address(self) -> ActionResult:
        (address,) = self.ec2_backend.address_by_allocation([self.params["AllocationId"]])
        if address.association_id:
            if not self.ec2_backend.get_vpc(address.eni.subnet.vpc_id).is_default:
                raise EC2ClientError("InvalidIPAddress.InUse", f"Address {address.public_ip} is in use.")
            self.ec2_backend.disassociate_address(association_id=address.association_id)
        return super().release_address()


def delete_by_cloud_control(call: Call, caller: Instance) -> Answer:
    """Deletes an AWS::EC2::EIP with the caller's rights, by the three calls that the type's schema lists.

    The work is asynchronous, so the answer is the same whether or not it succeeds.
    """
    assert call.params["TypeName"] == "AWS::EC2::EIP"
    public_ip, allocation = call.params["Identifier"].split("|")
    (address,) = caller.ec2_backend.address_by_allocation([allocation])
    needs = [("DescribeAddresses", None), ("ReleaseAddress", address)]
    if address.eni:
        needs += [("DisassociateAddress", address), ("DisassociateAddress", address.eni)]
    denials = [roles.denial(replace(call, service="ec2", action=action), caller, target) for action, target in needs]
    if address.public_ip == public_ip and not any(denials):
        if address.association_id:
            caller.ec2_backend.disassociate_address(association_id=address.association_id)
        caller.ec2_backend.release_address(allocation_id=allocation)
    return json_answer({"ProgressEvent": {"Operation": "DELETE", "OperationStatus": "IN_PROGRESS"}})


def take_template(region: Region, params: Params) -> Params:
    """Checks the request with its template, whose data it returns. moto is left the primary interface alone."""
    if name := params.get("Placement", {}).get("GroupName"):
        _group(region, name)
    if "LaunchTemplate" not in params:
        return {}
    data = region.backend._get_template_from_args(params["LaunchTemplate"]).data
    interfaces = data["NetworkInterfaces"]
    if params.keys() & {"NetworkInterfaces", "SubnetId", "SecurityGroupIds"}:
        _refuse("Network interfaces and an instance-level subnet or security groups may not be on the same request")
    if len(interfaces) > 1 and any("AssociatePublicIpAddress" in interface for interface in interfaces):
        _refuse("The associatePublicIPAddress parameter cannot be specified with multiple network interfaces.")
    cards = INSTANCE_TYPES[params["InstanceType"]]["NetworkInfo"]["NetworkCards"]
    for interface in interfaces:
        card = interface.get("NetworkCardIndex", 0)
        if card >= len(cards) or interface["InterfaceType"] not in cards[card]["InterfaceTypes"]:
            _refuse(f"Network card {card} does not take an interface of type {interface['InterfaceType']}.")
    params["NetworkInterfaces"] = [
        {"DeviceIndex": 0, "AssociatePublicIpAddress": False, **copy.deepcopy(interfaces[0])}
    ]
    return data


def complete(instance: Instance, params: Params, template: Params) -> None:
    instance.placement.group_name = params.get("Placement", {}).get("GroupName", "")
    backend = instance.ec2_backend
    wanted = (
        one["Tags"] for one in template.get("TagSpecifications", ()) if one["ResourceType"] == "network-interface"
    )
    tags = {tag["Key"]: tag["Value"] for tag in next(wanted, ())}
    for place, given in enumerate(template.get("NetworkInterfaces", ())):
        if place:
            subnet, goes = backend.get_subnet(given["SubnetId"]), given["DeleteOnTermination"]
            made = backend.create_network_interface(subnet, None, group_ids=given["Groups"], delete_on_termination=goes)
            # moto keeps them by device, and knows no cards.
            instance.attach_eni(made, place)
        instance.nics[place].interface_type = given["InterfaceType"]
        instance.nics[place].add_tags(tags)


def _group(region: Region, name: str) -> Params:
    if name not in region.placement_groups:
        raise EC2ClientError("InvalidPlacementGroup.Unknown", f"The Placement Group '{name}' is unknown.")
    return region.placement_groups[name]


def _refuse(message: str) -> None:
    raise EC2ClientError("InvalidParameterCombination", message)
