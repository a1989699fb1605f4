"""What a program's own GCP provider, or its `gcp:` config, means for a `skystack.Cluster`."""

import os
from collections.abc import Mapping
from typing import Any

from skystack.clouds.common.http import DeniedError
from skystack.clouds.features import UserProvider
from skystack.clouds.gcp.api import COMPUTE
from skystack.clouds.model import Placement


class GcpUserProvider(UserProvider):
    def placement(self, settings: Mapping[str, Any], section: Mapping[str, Any]) -> Placement | None:
        region = settings.get("region") or settings.get("zone", "").rpartition("-")[0] or None
        return Placement(region, None) if settings else None

    def account(self, settings: Mapping[str, Any]) -> str | None:
        url, variable = settings.get("compute_custom_endpoint"), "GOOGLE_COMPUTE_CUSTOM_ENDPOINT"
        if url and url != os.environ.get(variable):
            raise self.refusal(f"calls Compute Engine at {url}", f"Set {variable}={url}")
        if not (project := settings.get("project")):
            return None
        # Every call names the cluster's project, so any credentials that can see it will do.
        try:
            return str(COMPUTE.call("GET", f"projects/{project}")["name"])
        except DeniedError as error:
            remedy = f"Set GOOGLE_APPLICATION_CREDENTIALS to a key that may use it. {error}".removesuffix(".")
            raise self.refusal(f"is for the project {project}", remedy) from error
