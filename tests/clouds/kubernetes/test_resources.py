"""What Pulumi's provider is sent, where the real one is stricter than the rig's."""

import json
import subprocess
import sys

# Mocks are global to a process. In a preview the Site's outputs stay unknown, as they do when it changes.
PROGRAM = """
import json, sys
import pulumi
from skystack.clouds import cluster_tags
from skystack.clouds.graph import GraphInputs
from skystack.clouds.kubernetes.cloud import KubernetesCloud
from skystack.clouds.machines import Machines, Offer
from skystack.clouds.model import ClusterRef

sent, is_preview = {}, sys.argv[1] == "preview"

class Recorder(pulumi.runtime.Mocks):
    def new_resource(self, args):
        sent[args.name] = args.inputs
        return (None, {}) if is_preview else (args.name, {"siting": json.dumps({"name": "p"})})

    def call(self, args):
        return {}

pulumi.runtime.set_mocks(Recorder(), preview=is_preview)

@pulumi.runtime.test
def declare():
    machines = Machines.of(Offer("kubernetes", "lab", "ml", "2CPU--2GB", False, 0.0, None, 2, 2), 1)
    marked = cluster_tags.of(ClusterRef("dev", "abc", "kubernetes", "", (), owner="me"))
    known = pulumi.Output.from_input
    graph = KubernetesCloud().graph(GraphInputs("dev", machines, known("abc"), marked, known("a/b"), known("")))
    graph.nodes(pulumi.CustomResource("skystack:index:Guard", "guard"))

declare()
print(json.dumps(sent, default=lambda unknown: "unknown"))
"""


def sent(mode):
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, mode]))


def test_a_preview_leaves_only_the_pods_name_unknown_so_that_it_shows_a_replacement():
    previewed, made = (sent(mode)["pod-0"]["metadata"] for mode in ("preview", "up"))
    assert (made["name"], made["namespace"], made["labels"]["skystack-rank"]) == ("p", "ml", "0")
    assert previewed == made | {"name": "unknown"}


def test_what_an_interrupted_update_has_left_is_taken_over():
    assert sent("up")["kubernetes"]["upsertExistingObjects"] == "true"
