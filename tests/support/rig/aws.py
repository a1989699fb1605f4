"""What a test or a benchmark holds: `with Aws() as aws: aws.connect(user)`."""

import io
import re
import shlex
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import boto3
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from urllib3 import HTTPResponse

from skystack_agent import processes
from support.rig import faults, parts, regions, roles, wire
from support.rig.cloud import Cloud
from support.rig.ec2 import Quirks
from support.rig.endpoint import PEER, Endpoint
from support.rig.faults import Fault, Faults, When
from support.rig.purchases import CapacityReservation
from support.rig.sandbox import Sandbox
from support.rig.vm import Vm
from support.rig.wire import Answer, Call
from support.user import NOWHERE, User


class Aws:
    account = "123456789012"

    def __enter__(self) -> "Aws":
        parts.require(parts.PROVIDER, parts.SCHEMA)
        self.calls: list[Call] = []
        self._faults, self._quirks = Faults(), Quirks()
        with ExitStack() as stack:
            self._sandbox = sandbox = Sandbox()
            stack.callback(sandbox.close)
            self._cloud = Cloud(sandbox)
            stack.callback(self._cloud.close)
            self._endpoint = Endpoint(sandbox.cloud_socket(), sandbox.gateway, self._answer)
            stack.callback(self._endpoint.close)
            stack.callback(self._faults.release)
            self._stack = stack.pop_all()
        self.url = self._endpoint.url
        self.proxy_command = shlex.join([*sandbox.in_cloud, "nc", "%h", "%p"])
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self._endpoint.crashes:
            raise RuntimeError(f"The rig crashed on a call:\n{self._endpoint.crashes[0]}")

    def connect(self, user: User, account: str | None = None) -> None:
        """From now on the user's commands run in the rig's network. Their processes end with the rig."""
        user.prefix = list(self._sandbox.as_user)
        user.env |= {
            **self.credentials(account or self.account),
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHECKPOINT_DISABLE": "1",
            "SKYSTACK_VERIFY_TIMEOUT": "60",
        }
        parts.install_bridge(user.bin / "pulumi-resource-aws", parts.PROVIDER, parts.SCHEMA, self._sandbox.folder)
        self._stack.callback(processes.end, user.processes, grace=0)

    def credentials(self, account: str) -> dict[str, str]:
        return {"AWS_ACCESS_KEY_ID": wire.ACCESS_KEY_PREFIX + account, "AWS_SECRET_ACCESS_KEY": "not-a-secret"}

    # What the test sees and does itself, free of faults and absent from `calls`.

    def client(self, service: str, region: str = "us-east-1", account: str | None = None) -> Any:
        keys = {name.lower(): value for name, value in self.credentials(account or self.account).items()}
        config = Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
        client = _session().client(service, region, endpoint_url=NOWHERE, config=config, **keys)
        client.meta.events.register("before-send", self._answer_directly)
        return client

    def inventory(self) -> set[str]:
        """All that a new account lacks, in every account and region, and any default that has gone missing."""
        return self._cloud.inventory()

    def instances(self, region: str = "us-east-1") -> list[dict[str, Any]]:
        reservations = self.client("ec2", region).describe_instances()["Reservations"]
        found = [instance for reservation in reservations for instance in reservation["Instances"]]
        return [instance for instance in found if instance["State"]["Name"] != "terminated"]

    def instance(self, instance_id: str) -> Any:
        """moto's own object."""
        return self._cloud.fleet.instances[instance_id]

    def vm(self, instance_id: str) -> Vm:
        return self._cloud.fleet.vms[instance_id]

    def machine(self, public_key: str) -> Vm:
        """A VM that is no instance, ready for `ssh ubuntu@ADDRESS`."""
        address = self._sandbox.public_address()
        vm = Vm(self._sandbox, f"machine-{address}", self._sandbox.private_address(), public_key)
        vm.boot(address)
        vm.wait_until_ready()
        return vm

    def add_layer(self, folder: Path) -> None:
        """Every VM that boots from now on has these files."""
        self._sandbox.layers.append(folder)

    def use_training_image(self) -> None:
        self._sandbox.is_for_training = True

    def set_quota(self, region: str, code: str, value: float) -> None:
        """What Service Quotas reports. RunInstances does not enforce it."""
        self._cloud.quotas[region, code] = float(value)

    def release_image(self) -> None:
        self._cloud.image_release += 1

    def add_reservation(self, instance_type: str, zone_id: str, count: int, match: str = "targeted") -> str:
        with self._cloud.lock:
            region = self._cloud.region(self.account, regions.of_zone(zone_id))
            reservation = CapacityReservation(region.backend, instance_type, region.zone_name(zone_id), count, match)
            region.capacity_reservations[reservation.id] = reservation
        return reservation.id

    def remove_default_vpc(self, region: str = "us-east-1") -> None:
        with self._cloud.lock:
            self._cloud.region(self.account, region).remove_default_vpc()

    # Faults.

    def fail(
        self,
        action: str,
        code: str,
        *,
        status: int = 400,
        message: str = "The rig was told to refuse this call.",
        when: When = lambda call: True,
        times: int | None = None,
    ) -> Fault:
        def decide(call: Call) -> Answer | None:
            chosen = faults.is_action(call, action) and when(call)
            return wire.refusal(call.service, code, message, status) if chosen else None

        return self._faults.refuse(decide, times)

    def outage(self, when: When = lambda call: True) -> Fault:
        def drop(call: Call) -> None:
            if when(call):
                raise ConnectionError

        return self._faults.refuse(drop)

    def allow_only(self, actions: Iterable[str]) -> Fault:
        """The user's policy. An instance's calls are judged by its role's."""
        allowed = list(actions)
        return self._faults.refuse(
            lambda call: None if call.by_instance else faults.denial(call, allowed) or faults.simulation(call, allowed)
        )

    def hold(self, action: str, when: When = lambda call: True) -> Fault:
        """The call takes effect, and its answer waits."""
        return self._faults.hold(lambda call: faults.is_action(call, action) and when(call))

    def no_capacity(self, *zone_ids: str) -> Fault:
        """Except in a capacity reservation."""
        self._quirks.full_zones.update(zone_ids)
        return Fault(lambda: self._quirks.full_zones.difference_update(zone_ids))

    def linger(self) -> Fault:
        def finish() -> None:
            with self._cloud.lock:
                accepted, self._quirks.lingering = self._quirks.lingering, None
                for instance in accepted or []:
                    self._cloud.fleet.terminate(instance)

        self._quirks.lingering = []
        return Fault(finish)

    def list_late(self, seconds: float) -> Fault:
        self._quirks.listing_delay = seconds
        return Fault(lambda: setattr(self._quirks, "listing_delay", 0))

    def paginate(self) -> Fault:
        self._quirks.paginated = True
        return Fault(lambda: setattr(self._quirks, "paginated", False))

    def _answer(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Answer:
        instances = self._cloud.fleet.instances
        if url.startswith("/latest/"):
            # Go's SDK drops the path of the metadata service's address.
            (own,) = (one for one in list(instances.values()) if one.private_ip == headers[PEER])
            url = f"/metadata/{own.id}{url}"
        if asked := re.fullmatch("/metadata/(i-[0-9a-f]+)/latest/(.*)", url):
            with self._cloud.lock:
                return roles.metadata(instances[asked[1]], method, asked[2], headers)
        try:
            call, request = wire.parse(method, url, headers, body)
        except PermissionError as error:
            return wire.refusal("sts", "InvalidClientTokenId", str(error), 403)
        self.calls.append(call)
        denial = None
        if caller := instances.get(request.headers.get("X-Amz-Security-Token")):
            call.by_instance = caller.id
            if caller.id in self._cloud.fleet.offline:
                raise ConnectionError
            with self._cloud.lock:
                target = instances.get(call.params.get("InstanceId.1"))
                if allocation := call.params.get("AllocationId"):
                    (target,) = caller.ec2_backend.address_by_allocation([allocation])
                denial = roles.denial(call, caller, target)
        try:
            answer = denial or self._faults.before(call) or self._cloud.answer(call, request, self._quirks)
        except ConnectionError:
            call.error = "ConnectionDropped"
            raise
        call.error = answer.error
        self._faults.after(call)
        return answer

    def _answer_directly(self, request: AWSPreparedRequest, **_: object) -> AWSResponse:
        headers = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in request.headers.items()
        }
        body = request.body.read() if hasattr(request.body, "read") else request.body or b""
        parsed = wire.parse(request.method, request.url, headers, body.encode() if isinstance(body, str) else body)
        answer = self._cloud.answer(*parsed, Quirks())
        raw = HTTPResponse(io.BytesIO(answer.body), preload_content=False)
        return AWSResponse(request.url, answer.status, answer.headers, raw)


@cache
def _session() -> boto3.Session:
    """One for all clients, since it keeps the service descriptions that it has loaded."""
    return boto3.Session()
