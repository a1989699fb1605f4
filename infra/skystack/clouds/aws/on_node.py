"""Stops or ends an instance, and logs it in to ECR. It runs there, on Python 3.8's standard library."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener, urlopen

# Seconds. A new permission takes a while to hold everywhere.
RETRY_TIMEOUT = 60
# Stops the instance when somebody powers it off, if that would terminate it.
DISK_GUARD_UNIT = "skystack-disk-guard.service"
# By signing name: the first part of the host, the ending of the variable that overrides the URL, and the headers.
SERVICES = {
    "ec2": ("ec2", "EC2", {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}),
    "ecr": (
        "api.ecr",
        "ECR",
        {
            "content-type": "application/x-amz-json-1.1",
            "x-amz-target": "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken",
        },
    ),
    "cloudcontrolapi": (
        "cloudcontrolapi",
        "CLOUDCONTROL",
        {"content-type": "application/x-amz-json-1.0", "x-amz-target": "CloudApiService.DeleteResource"},
    ),
}


class NodeError(Exception):
    pass


def shut_down(*, is_dry: bool) -> str | None:
    """Powers off, or with `is_dry` checks that it could. Returns why it has failed, if it has."""
    if not is_dry:
        as_root("systemctl", "stop", DISK_GUARD_UNIT)
    done = as_root("systemctl", *(["--version"] if is_dry else ["poweroff", "-i"]))
    return f"`sudo systemctl` failed: {done.stderr.strip()}" if done.returncode else None


def as_root(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["sudo", "-n", *command], stdin=subprocess.DEVNULL, capture_output=True, text=True)


def require_active(unit: str) -> None:
    state = subprocess.run(["systemctl", "is-active", unit], capture_output=True, text=True).stdout.strip()
    if state != "active":
        raise NodeError(f"{unit} is {state}, so nothing would end the node at its lifetime")


def metadata(path: str) -> str:
    base = (os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or "http://169.254.169.254").rstrip("/") + "/latest/"

    def fetch(name: str, headers: dict[str, str], method: str) -> str:
        request = Request(base + name, headers=headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=5) as answer:
            return str(answer.read().decode()).strip()

    token = fetch("api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, "PUT")
    return fetch(f"meta-data/{path}", {"X-aws-ec2-metadata-token": token}, "GET")


def role_credentials() -> dict[str, str]:
    """Returns the role's credentials. Those in the user's variables or files may be another account's, or expire."""
    roles = "iam/security-credentials/"
    try:
        return dict(json.loads(metadata(roles + metadata(roles))))
    except (OSError, ValueError) as error:
        raise NodeError(f"the instance has no role's credentials: {error}") from error


def signed_headers(
    service: str, region: str, url: str, body: bytes, credentials: dict[str, str], stamp: str
) -> dict[str, str]:
    """Returns the headers of a POST, with Signature Version 4."""
    own = {"host": urlsplit(url).netloc, "x-amz-date": stamp, "x-amz-security-token": credentials["Token"]}
    headers = dict(sorted({**SERVICES[service][2], **own}.items()))
    names, scope = ";".join(headers), f"{stamp[:8]}/{region}/{service}/aws4_request"
    lines = [f"{name}:{value}" for name, value in headers.items()]
    canonical = "\n".join(["POST", urlsplit(url).path, "", *lines, "", names, hashlib.sha256(body).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = ("AWS4" + credentials["SecretAccessKey"]).encode()
    for part in (*scope.split("/"), text):
        key = hmac.new(key, part.encode(), "sha256").digest()
    proof = f"Credential={credentials['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {proof}"}


def post(service: str, region: str, body: str, credentials: dict[str, str], timeout: float = 10) -> bytes:
    """Returns AWS's answer. Raises HTTPError if AWS refuses, and NodeError if it does not answer."""
    host, variable, _ = SERVICES[service]
    usual = f"https://{host}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    named = os.environ.get(f"AWS_ENDPOINT_URL_{variable}") or os.environ.get("AWS_ENDPOINT_URL")
    url, stamp = (named or usual).rstrip("/") + "/", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = signed_headers(service, region, url, body.encode(), credentials, stamp)
    try:
        with urlopen(Request(url, body.encode(), headers), timeout=timeout) as answer:
            return bytes(answer.read())
    except HTTPError:
        raise
    except OSError as error:
        raise NodeError(f"{url} cannot be reached from the node: {error}") from error


def ec2_request(action: str, **parameters: str) -> str:
    return urlencode({"Action": action, "Version": "2016-11-15", **parameters})


def stop(region: str, instance: str, *, is_dry: bool) -> None:
    request = ec2_request("StopInstances", **{"InstanceId.1": instance, "DryRun": str(is_dry).lower()})
    try:
        post("ec2", region, request, role_credentials())
    except HTTPError as error:
        code = re.search("<Code>(.*?)</Code>", error.read().decode(errors="replace"))
        if not (code and code[1] == "DryRunOperation"):
            cause = code[1] if code else error
            raise NodeError(f"AWS refuses ec2:StopInstances to the instance's role: {cause}") from error


def keep_disk(region: str, instance: str, deadline: str) -> None:
    """Turns a shutdown that is under way into a stop, unless it is the lifetime's. AWS goes by what it heard first."""
    # An image of the disk has the guard too.
    if time.time() < (int(deadline) or math.inf) and metadata("instance-id") == instance:
        stop(region, instance, is_dry=False)


def refuse_unless_disk_is_kept(region: str, instance: str) -> None:
    try:
        if metadata("instance-id") == instance:
            stop(region, instance, is_dry=True)
    except (NodeError, OSError) as error:
        advice = "Use `skystack stop` or `skystack down`."
        raise NodeError(f"Powering off would destroy this node and its disk, since {error}. {advice}") from error


def release(region: str, address: str) -> None:
    """Gives up the node's Elastic IP, and with it the way to AWS. So a call that gets no answer may have worked."""
    # The node is about to go, so a slow metadata service must not cost it this only chance.
    credentials = retry(role_credentials, timeout=10)
    try:
        post("ec2", region, ec2_request("ReleaseAddress", AllocationId=address), credentials)
    except HTTPError:
        # Outside a default VPC the address must be disassociated first, after which the node could not release it.
        # Cloud Control takes one request, and makes both calls from inside AWS with the node's permissions.
        resource = {"TypeName": "AWS::EC2::EIP", "Identifier": f"{metadata('public-ipv4')}|{address}"}
        post("cloudcontrolapi", region, json.dumps(resource), credentials)


def registry_login(region: str) -> str:
    try:
        answer = json.loads(post("ecr", region, "{}", role_credentials(), timeout=30))
    except HTTPError as error:
        raise NodeError(f"AWS refuses ecr:GetAuthorizationToken to the instance's role ({error})") from error
    return base64.b64decode(answer["authorizationData"][0]["authorizationToken"]).decode()


def retry(attempt: Callable[[], Any], timeout: float = RETRY_TIMEOUT) -> Any:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(NodeError):
            return attempt()
        time.sleep(2)
    return attempt()


def main(is_dry: bool, argument: dict[str, Any]) -> None:
    # A full disk must not keep autostop from being set, and without sudo nobody can power the node off.
    if is_dry and argument.get("disk_guard"):
        as_root("sh", "-c", argument["disk_guard"])
    if is_dry and argument["lifetime_unit"]:
        retry(lambda: require_active(argument["lifetime_unit"]))
    if argument["means"] == "api":
        retry(lambda: stop(argument["region"], argument["instance"], is_dry=is_dry))
    elif argument["means"] == "shutdown":
        try:
            # A node that could not go down would be left without its address.
            if argument.get("address") and not is_dry and not shut_down(is_dry=True):
                release(argument["region"], argument["address"])
        finally:
            sys.exit(shut_down(is_dry=is_dry))


if __name__ == "__main__":
    try:
        if sys.argv[1] == "login":
            print(registry_login(**json.loads(sys.argv[2])))
        elif sys.argv[1] == "release":
            release(*sys.argv[2:])
        elif sys.argv[1] == "keep-disk":
            keep_disk(*sys.argv[2:])
        elif sys.argv[1] == "may-power-off":
            refuse_unless_disk_is_kept(*sys.argv[2:])
        else:
            main(sys.argv[1] == "check", json.loads(sys.argv[2]))
    except NodeError as failure:
        sys.exit(str(failure))
