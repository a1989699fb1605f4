"""What becomes of a link in a mount. One that leads out would dangle on the node, so it is followed or refused."""

import os
import re
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from skystack.errors import InputError
from skystack.files import git
from skystack.system import home

# A link to one of these means the node's own, as a virtual environment's `python` does.
SYSTEM = ("/bin/", "/dev/", "/usr/bin/", "/usr/local/bin/")
# Where credentials are usually kept. git-annex keeps data within `.git`.
CREDENTIAL = re.compile(
    r"""/( \.(aws|azure|config|docker|gnupg|kube|netrc|npmrc|pulumi|pypirc|ssh|envrc) | \.git(?!/annex/objects/)
    | \.env\.[^/]* | [^/]*\.(env|key|p12|pem|pfx) | id_(rsa|dsa|ecdsa|ed25519) | token | secrets?(\.[^/]*)?
    | [^/]*(credentials|kubeconfig)[^/]* )(/|$)""",
    re.VERBOSE | re.IGNORECASE,
)


class Target(NamedTuple):
    path: str
    # Whether the node gets a copy of what is at the path. If not, it gets a link to the path.
    is_followed: bool = False


class Links:
    """Resolves the links of one mount, during one listing of it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        # The name that each real folder has in the mount. None is followed twice, so a loop ends.
        self._placed = {str(root): "."}
        # A data set may be thousands of links into a few folders.
        self._real_folder = cache(os.path.realpath)

    def target(self, name: str, path: str) -> Target:
        """Decides what the node gets for the link at `path`, which the mount calls `name`. Raises InputError."""
        text, folder = os.readlink(path), os.path.dirname(name)
        # A link that dangles here has no file of the user's behind it, and may be meant for the node.
        if text.startswith(SYSTEM) or not os.path.exists(path) or not (text.startswith("/") or ".." in text):
            return Target(text)
        real, on_node = (
            self._real(os.path.join(os.path.dirname(path), text)),
            os.path.normpath(os.path.join(folder, text)),
        )
        if not f"{on_node}/".startswith(("/", "../")) and self._real(f"{self._root}/{on_node}") == real:
            return Target(text)
        place = real
        while place and place not in self._placed:
            place = place.rpartition("/")[0]
        if place in self._placed:
            return Target(os.path.relpath(f"/{self._placed[place]}/{real[len(place) :]}", f"/{folder}"))
        if f"{self._root}/".startswith(real.rstrip("/") + "/"):
            raise self._refusal(name, f"is a link to {text}, which holds the mount itself")
        if not real.startswith(self._limit) or real.startswith(self._own_home):
            raise self._refusal(name, f"is a link to {text}, and no link is followed out of {self._limit}")
        if os.path.isdir(real):
            self._placed[real] = name
        return Target(real, is_followed=True)

    def refuse_credential(self, name: str, real: str) -> None:
        """Raises InputError if a path that is reached through a link may hold a credential."""
        if CREDENTIAL.search(real, len(self._limit) - 1):
            raise self._refusal(name, f"leads through a link to {real}, which may hold a credential")

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        path = os.path.normpath(os.path.join(self._real_folder(folder), name))
        return os.path.realpath(path) if os.path.islink(path) else path

    def _refusal(self, name: str, cause: str) -> InputError:
        return InputError(
            f"{self._root / name} {cause}. Name it in {self._root / '.skyignore'}, "
            "and give what it leads to a mount of its own if the node needs that."
        )

    @cached_property
    def _limit(self) -> str:
        """The folder that links may not leave: the mount's repository or parent, but never the whole home."""
        # Hugging Face's cache has each model's files in `blobs`, and links to them in `snapshots/COMMIT`.
        models = (one.parent for one in self._root.parents if one.name == "snapshots")
        model = next((one for one in models if (one / "blobs").is_dir()), None)
        choices = (git.find_root(self._root), model, self._root.parent)
        limit = next((one for one in choices if one and not Path.home().resolve().is_relative_to(one)), self._root)
        return os.path.join(limit, "")

    @cached_property
    def _own_home(self) -> str:
        return os.path.join(home.location().resolve(), "")
