"""The bash that runs inside a container. An image need have no Python, so none of the agent runs there."""

from __future__ import annotations

from skystack_agent import scripts
from skystack_agent.node import STATE
from skystack_agent.tools import shims

# Where a container sees the node's home, and the folder that holds the mounts with absolute destinations.
HOST_HOME, HOST_ROOT = "/skystack/home", "/skystack/root"
TOOLS_FOLDER = "container-tools"
TOOLS = f"{HOST_HOME}/{STATE}/{TOOLS_FOLDER}"
# What the stand-ins install goes with the container.
INSTALL_TO = "/skystack/tools"
# What a host has in any case, or gets from the agent.
SHIMS = ("conda", "pip", "pip3", "python", "python3", "sudo", "uv", "uvx")
# In the folder `peers`: the settings with which ssh in a container reaches the other nodes.
PEER_CONFIG = "container_ssh_config"


def files() -> dict[str, str]:
    """Returns the text of each file, by its path in the tools' folder."""
    shim = shims.build("container_tools", TOOLS, INSTALL_TO)
    return {
        **shims.for_apt(TOOLS, INSTALL_TO),
        **shims.for_building(TOOLS, INSTALL_TO),
        **shims.for_python(TOOLS, INSTALL_TO),
        **{f"last/{name}": shim for name in SHIMS},
        # For `source activate` and `source deactivate`.
        "last/activate": 'conda activate "$@"\n',
        "last/deactivate": "conda deactivate\n",
        "conda-base": shim,
        "first/ssh": scripts.read("container/ssh", tools=TOOLS, config=f"{HOST_HOME}/{STATE}/peers/{PEER_CONFIG}"),
        "first/sudo": scripts.read("container/sudo", tools=TOOLS),
        "login": scripts.read("container/login", tools=TOOLS),
        "profile.sh": scripts.read("profile/container", tools=TOOLS),
        "scripts.sh": "",
    }
