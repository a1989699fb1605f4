"""What a program's own AWS provider, or its `aws:` config, means for a `skystack.Cluster`."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from skystack.clouds.aws import api, identity
from skystack.clouds.features import UserProvider
from skystack.clouds.model import Placement
from skystack.errors import InputError

# botocore's names for the provider's settings that say where credentials are read from.
FILES = {"shared_config_files": "config_file", "shared_credentials_files": "credentials_file"}


class AwsUserProvider(UserProvider):
    has_zonal_subnets = True

    def placement(self, settings: Mapping[str, Any], section: Mapping[str, Any]) -> Placement | None:
        # An id belongs to the region of the provider that made it, which may have that from the environment.
        has_id = re.search(r"\b(vpc|subnet|sg)-[0-9a-f]{8,}\b", str(section))
        if not (settings or has_id):
            return None
        region = settings.get("region") or os.environ.get("AWS_REGION")
        with api.translated("reading its settings"):
            return Placement(region or _session(settings).get_config_variable("region"), None)

    def account(self, settings: Mapping[str, Any]) -> None:
        endpoints = {name: url for block in self.value(settings, "endpoints", []) for name, url in block.items()}
        for service in "ec2", "iam", "sts":
            variable, url = f"AWS_ENDPOINT_URL_{service.upper()}", endpoints.get(service)
            own = os.environ.get(variable) or os.environ.get("AWS_ENDPOINT_URL") or ""
            if url and url.rstrip("/") != own.rstrip("/") and (own or not _is_amazons(url)):
                raise self.refusal(f"calls {service} at {url}", f"Set {variable}={url}")
        if (theirs := self._account_of(settings)) and theirs != (ours := identity.identify().account):
            is_profile = "profile" in settings and not settings.keys() & {"access_key", "assume_roles", *FILES}
            remedy = "Set AWS_PROFILE" + (f"={settings['profile']}" if is_profile else " to a profile of that account")
            remedy += ", and unset AWS_ACCESS_KEY_ID" if "AWS_ACCESS_KEY_ID" in os.environ else ""
            raise self.refusal(f"leads to the account {theirs}, and the environment to {ours}", remedy)
        # skystack's provider allows only the cluster's account, in place of these two lists.
        allowed, forbidden = (self.value(settings, f"{kind}_account_ids", []) for kind in ("allowed", "forbidden"))
        if allowed or forbidden:
            ours = identity.identify().account
            if ours in forbidden or (allowed and ours not in allowed):
                raise InputError(f"The program's aws provider does not allow the account {ours}. Set AWS_PROFILE.")

    def _account_of(self, settings: Mapping[str, Any]) -> str | None:
        """Returns the account of the provider's own credentials, or None if it takes those of the environment."""
        roles = [self.value(settings, "assume_role_with_web_identity", {}), *self.value(settings, "assume_roles", [])]
        if arns := [arn for role in roles if (arn := role.get("roleArn", "")).count(":") >= 5]:
            return str(arns[-1].split(":")[4])
        if not settings.keys() & {"profile", "access_key", *FILES}:
            return None
        with api.translated("finding the account of the program's provider"):
            session = _session(settings)
            if "access_key" in settings:
                session.set_credentials(settings["access_key"], settings.get("secret_key"), settings.get("token"))
            region = settings.get("sts_region") or settings.get("region") or api.home_region()
            return str(session.create_client("sts", region).get_caller_identity()["Account"])


def _session(settings: Mapping[str, Any]) -> Any:
    files = {name: paths[-1] for key, name in FILES.items() if (paths := UserProvider.value(settings, key, []))}
    return api.new_session(settings.get("profile"), **files)


def _is_amazons(url: str) -> bool:
    return (urlsplit(url).hostname or url).endswith((".amazonaws.com", ".amazonaws.com.cn", ".api.aws"))
