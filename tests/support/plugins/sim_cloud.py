"""A third party's cloud: real local nodes, with the faults of a remote one switched by files in $SIM_FAULTS."""

import os
import time
from dataclasses import replace
from pathlib import Path

from skystack.clouds.local.cloud import LocalCloud
from skystack.clouds.local.observer import LocalObserver
from skystack.clouds.local.resources import NodeHandler
from skystack.clouds.machines import Offer
from skystack.errors import CloudError, InputError, NoCapacityError


def fault(name):
    return Path(os.environ["SIM_FAULTS"], name)


class SimObserver(LocalObserver):
    def nodes(self):
        if fault("outage").exists():
            raise CloudError("the API is down")
        return super().nodes()

    def start(self, node_id):
        if fault(f"no-room-for-{node_id}").exists():
            raise NoCapacityError("no room")
        super().start(node_id)

    def prepare_self_stop(self, node_id, when_idle):
        if when_idle and fault("no-switch").exists():
            raise CloudError("no right to arm")
        return super().prepare_self_stop(node_id, when_idle)

    def stop(self, node_id):
        if not fault("undying").exists():
            super().stop(node_id)

    def delete(self, item):
        if not fault("undying").exists():
            super().delete(item)


class SimNodes(NodeHandler):
    def create(self, inputs, reporter):
        if fault("no-image").exists():
            raise InputError("there is no such image.")
        if fault("room").exists():
            try:
                fault("room/one").rmdir()
            except FileNotFoundError:
                raise CloudError("no room") from None
        made = super().create(inputs, reporter)
        while fault("hang-in-create").exists():
            fault("hanging").touch()
            time.sleep(0.05)
        return made

    def delete(self, resource_id, state, reporter):
        if not fault("undying").exists():
            super().delete(resource_id, state, reporter)


class SimCloud(LocalCloud):
    name = "sim"
    supported_fields = LocalCloud.supported_fields | {"use_spot"}
    traits = replace(LocalCloud.traits, is_last_resort=False, is_free_to_observe=False)

    def check(self):
        if not fault("credentials").exists():
            raise CloudError("no credentials")
        return "simulated"

    def offers(self, resources):
        return [Offer("sim", None, None, "big", bool(resources.use_spot), 2.5)]

    def observer(self, cluster):
        return SimObserver(cluster)

    def handlers(self):
        return {"Node": SimNodes()}
