"""Stops or deletes an instance, and logs it in to a registry. It runs there, on Python 3.8's standard library."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener, urlopen

# Google says that a new role holds after two minutes, and at times after seven or more. The agent allows ten.
RETRY_TIMEOUT = 540
DELETE = "compute.instances.delete"


def shut_down(*, is_dry: bool) -> str | None:
    """Powers off, or with `is_dry` checks that it could. Returns why it has failed, if it has."""
    words = ["--version"] if is_dry else ["poweroff", "-i"]
    done = subprocess.run(["sudo", "-n", "systemctl", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return f"`sudo systemctl` failed: {done.stderr.strip()}" if done.returncode else None


def metadata(key: str) -> str:
    host = os.environ.get("GCE_METADATA_HOST") or "169.254.169.254"
    url = f"http://{host}/computeMetadata/v1/instance/{key}"
    with build_opener(ProxyHandler({})).open(Request(url, headers={"Metadata-Flavor": "Google"}), timeout=5) as answer:
        return str(answer.read().decode())


def access_token() -> str:
    """Returns the service account's token. One in the user's variables or files may be another project's, or expire."""
    return str(json.loads(metadata("service-accounts/default/token"))["access_token"])


def delete(instance: str, *, is_dry: bool, is_granted: bool = True) -> str | None:
    """Deletes the instance, or with `is_dry` only checks that it could. Returns why it has failed, if it has.

    The role that skystack grants allows both reading and deleting, so reading proves it. An account that must bring
    its own rights is asked with testIamPermissions, which works only with rights on the project.
    """
    base = os.environ.get("GOOGLE_COMPUTE_CUSTOM_ENDPOINT") or "https://compute.googleapis.com/compute/v1/"
    url = f"{base.rstrip('/')}/{instance}"
    try:
        headers = {"Authorization": f"Bearer {access_token()}"}
        # A copy of a disk has the original's autostop, and may have its service account.
        if metadata("name") != instance.rpartition("/")[2]:
            sys.exit(f"this machine is not {instance}")
    except (OSError, ValueError) as error:
        return f"the instance has no token of its service account: {error}"
    try:
        with urlopen(Request(url, headers=headers, method="GET" if is_dry else "DELETE"), timeout=30) as answer:
            found = json.load(answer)
        if is_dry and not is_granted:
            question = json.dumps({"permissions": [DELETE]}).encode()
            headers["Content-Type"] = "application/json"
            with urlopen(Request(f"{url}/testIamPermissions", question, headers), timeout=30) as answer:
                if DELETE not in json.load(answer).get("permissions", ()):
                    return f"the instance's service account lacks {DELETE}"
    except HTTPError as error:
        message = " ".join(error.read().decode(errors="replace").split())[:300]
        return f"GCP refuses the instance's service account: {error.code} {message}"
    except (OSError, ValueError) as error:
        return f"{base} cannot be reached from the node: {error}"
    if found.get("deletionProtection"):
        sys.exit("the instance is protected from deletion")
    return None


def main(is_dry: bool, argument: dict[str, Any]) -> str | None:
    if argument["when_idle"] != "down":
        return shut_down(is_dry=is_dry) if argument["when_idle"] else None
    # Why the caller could not grant the role, if so. There is then no new role to wait for.
    refusal = argument.get("refusal")
    deadline = time.monotonic() + (0 if refusal and is_dry else RETRY_TIMEOUT)
    while True:
        failure = delete(argument["instance"], is_dry=is_dry, is_granted=not refusal)
        if failure is None:
            return None
        if time.monotonic() >= deadline:
            break
        time.sleep(2)
    if is_dry:
        return f"{failure}. {refusal}" if refusal else failure
    # The role was taken away, or the API is out of reach. Stopped, the node bills only for its disk.
    return shut_down(is_dry=False)


if __name__ == "__main__":
    if sys.argv[1] == "login":
        print(f"oauth2accesstoken:{access_token()}")
        sys.exit()
    sys.exit(main(sys.argv[1] == "check", json.loads(sys.argv[2])))
