"""What a program's own Azure provider, or its `azure-native:` config, means for a `skystack.Cluster`."""

import os
from collections.abc import Mapping
from typing import Any

from skystack.clouds.azure import credentials
from skystack.clouds.features import UserProvider
from skystack.clouds.model import Placement


class AzureUserProvider(UserProvider):
    def placement(self, settings: Mapping[str, Any], section: Mapping[str, Any]) -> Placement | None:
        # Azure takes "West US 2" for westus2.
        return Placement(settings.get("location", "").replace(" ", "").lower() or None, None) if settings else None

    def account(self, settings: Mapping[str, Any]) -> None:
        for key, variable, ours in (
            ("metadata_host", "ARM_METADATA_HOSTNAME", os.environ.get("ARM_METADATA_HOSTNAME", "")),
            ("environment", "ARM_ENVIRONMENT", credentials.environment()),
            ("subscription_id", "ARM_SUBSCRIPTION_ID", settings.get("subscription_id") and credentials.subscription()),
        ):
            if (theirs := settings.get(key)) and theirs.lower() != str(ours).lower():
                raise self.refusal(f"has the {key} {theirs}", f"Set {variable}={theirs}")
