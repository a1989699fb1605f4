"""The client for Acme's REST API."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from skystack.clouds.common.http import ApiError, DeniedError, HttpApi, Json, ignore_not_found
from skystack.clouds.common.rest import Instance, NodeRequest, SshKey, SshKeyApi
from skystack.clouds.model import Node, NodeState
from skystack.errors import CloudError, NoCapacityError, OtherAccountError

if TYPE_CHECKING:
    from requests import Response

DEFAULT_IMAGE = "ubuntu-24.04"
STATES = {
    "provisioning": NodeState.PENDING,
    "active": NodeState.RUNNING,
    "stopping": NodeState.STOPPING,
    # Its disk still bills.
    "off": NodeState.STOPPED,
    "error": NodeState.FAILED,
    "deleting": NodeState.TERMINATING,
    "deleted": NodeState.GONE,
}


class AcmeApi(HttpApi, SshKeyApi):
    label = "Acme"

    def base_url(self) -> str:
        return os.environ.get("ACME_API_URL") or "https://api.acme.example/v1"

    def token(self, rejected: str | None) -> str:
        if key := os.environ.get("ACME_API_KEY"):
            return key
        raise OtherAccountError("There are no credentials for Acme. Set ACME_API_KEY.")

    def next_page(self, page: Json) -> Mapping[str, str] | None:
        return {"cursor": page["next_cursor"]} if page.get("next_cursor") else None

    def error(self, action: str, response: Response) -> CloudError:
        try:
            code, message = (response.json()["error"][key] for key in ("code", "message"))
        except (ValueError, KeyError, TypeError):
            # A gateway's page, and not Acme's own answer.
            return super().error(action, response)
        kind = DeniedError if response.status_code in (401, 403) else ApiError
        return kind(f"Acme refused {action}: {code}: {message}", response.status_code, code)

    def account(self) -> str:
        return str(self.call("GET", "account")["id"])

    def regions_with_stock(self, instance_type: str) -> list[str]:
        return [one["region"] for one in self.listing("stock", "data", type=instance_type) if one["available"]]

    def instances(self) -> list[Instance]:
        return [_instance(item) for item in self.listing("instances", "data")]

    def create_instance(self, request: NodeRequest) -> str:
        machines = request.machines
        body = {
            "name": request.name,
            "tags": dict(request.tags),
            "region": machines.region,
            "type": machines.instance_type,
            "image": machines.image or DEFAULT_IMAGE,
            "disk_gb": machines.disk_size,
            "ssh_key_id": request.key_id,
        }
        return str(self.create("instances", body)["id"])

    def delete_instance(self, instance_id: str) -> None:
        self.remove(f"instances/{instance_id}")

    def start_instance(self, instance_id: str) -> None:
        try:
            self.call("POST", f"instances/{instance_id}/start")
        except ApiError as error:
            if error.code == "out_of_stock":
                raise NoCapacityError(str(error)) from error
            raise

    def stop_instance(self, instance_id: str) -> None:
        with ignore_not_found():
            self.call("POST", f"instances/{instance_id}/stop")

    def ssh_keys(self) -> list[SshKey]:
        return [SshKey(item["id"], item["name"]) for item in self.listing("ssh-keys", "data")]

    def add_key(self, name: str, public_key: str) -> str:
        return str(self.create("ssh-keys", {"name": name, "public_key": public_key})["id"])

    def delete_key(self, key_id: str) -> None:
        self.remove(f"ssh-keys/{key_id}")


def _instance(item: Json) -> Instance:
    node = Node(
        item["id"],
        # A state that Acme adds later must not pass for gone.
        STATES.get(item["status"], NodeState.UNKNOWN),
        address=item.get("private_ip"),
        public_address=item.get("public_ip"),
        ssh_port=item.get("ssh_port"),
        cause=item.get("status_reason"),
    )
    return Instance(node, item["name"], item["region"], tags=item["tags"])
