"""The texts that the agent writes to a node: its shell scripts and its systemd units."""

import os
import sys

from skystack_agent import scripts
from skystack_agent.host import daemons
from skystack_agent.node import Node


def test_a_script_loses_its_header_and_keeps_its_shebang_and_other_comments():
    lines = scripts.read("templates/stop_cluster").splitlines()
    assert lines[0] == "#!/bin/bash"
    assert lines[1].startswith("# Stops the task's own Ray")


def test_values_reach_included_scripts_and_are_not_expanded_again():
    text = scripts.read("profile/bash_env", tools="/t", conda="/c", provide=r"/home/@TOOLS@/\1")
    assert text.startswith("conda() {\n")
    assert text.count(r"/home/@TOOLS@/\1 conda-") == 2


def test_the_units_are_those_that_nodes_already_have():
    node = Node("/home/u", "boot", None)
    start = (
        f'[Service]\nUser={os.getuid()}\nEnvironment="HOME=/home/u"\nEnvironmentFile=-/etc/environment\n'
        f'ExecStart="{sys.executable}" -I -S "/home/u/.skystack-node/agent.pyz"'
    )
    end = "Restart=on-failure\nRestartSec=5\nKillMode=process\nOOMScoreAdjust=-900\n"
    end += "[Install]\nWantedBy=multi-user.target\n"
    ordering = "[Unit]\nWants=network-online.target\nAfter=network-online.target nss-lookup.target\n"
    assert daemons.unit_text(node, daemons.AUTOSTOP) == f"{start} watch\n{end}"
    assert daemons.unit_text(node, daemons.MOUNTS) == f"{ordering}{start} keep\nTimeoutStopSec=270\n{end}"
