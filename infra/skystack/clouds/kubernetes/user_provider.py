"""What a program's own Kubernetes provider, or its `kubernetes:` config, means for a `skystack.Cluster`."""

import os
from collections.abc import Mapping
from typing import Any

from skystack.clouds.features import UserProvider
from skystack.clouds.kubernetes import api
from skystack.clouds.model import Placement
from skystack.errors import InputError


class KubernetesUserProvider(UserProvider):
    def placement(self, settings: Mapping[str, Any], section: Mapping[str, Any]) -> Placement | None:
        return Placement(settings.get("context"), settings.get("namespace")) if settings else None

    def account(self, settings: Mapping[str, Any]) -> None:
        for key in settings.keys() & {"cluster", "render_yaml_to_directory"}:
            raise InputError(f"The program's kubernetes provider sets {key}. Give the cluster one that does not.")
        # It is a path or a file's text. A context of the same name in another file may be another server.
        files = api.kubeconfig_files()
        ours = [os.environ.get("KUBECONFIG"), *map(str, files), *(file.read_text() for file in files if file.is_file())]
        theirs = settings.get("kubeconfig")
        if theirs and theirs not in ours and os.path.abspath(os.path.expanduser(theirs)) not in ours:
            raise self.refusal("has a kubeconfig of its own", "Save that in a file, and set KUBECONFIG to it")
