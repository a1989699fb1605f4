"""Does for a node what the provider does badly.

The provider replaces an instance to grow its disk. It also fails to delete one that is gone already, which would
block the teardown of every cluster that was preempted or has expired.
"""

import time

from skystack.clouds.common.http import ApiError, ignore_not_found
from skystack.clouds.gcp import compute
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.handler import Change, Handler, Properties
from skystack.system.reporting import Reporter

# Seconds for which an instance may be busy with another operation.
PATIENCE = 300


class Keeper(Handler):
    """Inputs: node, and its disk's size and labels. Its delete deletes the node."""

    def diff(self, state: Properties, inputs: Properties, reporter: Reporter) -> Change:
        if inputs["node"] != state["node"]:
            return Change(["node"], replaces=True)
        return super().diff(state, inputs, reporter)

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        return inputs["node"], inputs

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        # It has the name of its instance.
        path = inputs["node"].replace("/instances/", "/disks/")
        disk = COMPUTE.call("GET", path)
        if int(disk["sizeGb"]) < inputs["size"]:
            compute.finish(COMPUTE.call("POST", f"{path}/resize", {"sizeGb": str(int(inputs["size"]))}))
        held = disk.get("labels", {})
        labels = {key: value for key, value in held.items() if key not in state["labels"]} | inputs["labels"]
        if labels != held:
            change = {"labels": labels, "labelFingerprint": disk["labelFingerprint"]}
            compute.finish(COMPUTE.call("POST", f"{path}/setLabels", change))
        return inputs

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                with ignore_not_found():
                    compute.finish(COMPUTE.call("DELETE", resource_id))
                return
            except ApiError as error:
                if error.code not in ("resourceNotReady", "RESOURCE_NOT_READY") or time.monotonic() > deadline:
                    raise
                time.sleep(2)
