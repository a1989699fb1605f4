"""Stores that speak S3, such as R2. Each is a profile with keys and an endpoint, in the files that SkyPilot reads."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from skystack.clouds.aws import api, buckets
from skystack.clouds.buckets import BucketAccess, BucketLocation, Tags
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, InputError, OtherAccountError
from skystack.system.parallel import in_parallel
from skystack.task.buckets import Address
from skystack_agent.buckets.rclone import MARKS_OBJECT

R2_ACCOUNT = "~/.cloudflare/accountid"
# A tag with the bucket's own URL, so that a copy of its files does not make another bucket skystack's.
OWN_URL = "url"


class Vendor(NamedTuple):
    profile: str
    # Where these are missing, AWS's own files are read.
    credentials: str = ""
    config: str = ""
    provider: str = "Other"
    by_host: bool = False


VENDORS = {
    "r2": Vendor("r2", "~/.cloudflare/r2.credentials", provider="Cloudflare"),
    "nebius": Vendor("nebius"),
    "coreweave": Vendor("cw", "~/.coreweave/cw.credentials", "~/.coreweave/cw.config", by_host=True),
    "vastdata": Vendor("vastdata", "~/.vastdata/vastdata.credentials", "~/.vastdata/vastdata.config"),
    "oci": Vendor("oci"),
    "ibm": Vendor("ibm", provider="IBMCOS"),
}


class S3CompatibleStore(buckets.S3Store):
    """A bucket outside AWS. Not every vendor has tags or versions, so its tags are kept in an object inside it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._vendor = VENDORS[name]

    def is_set_up(self) -> bool:
        with suppress(CloudError):
            return bool(self._keys())
        return False

    def completed(self, address: Address) -> Address:
        try:
            self._endpoint()
        except CloudError as error:
            raise InputError(f"{address}: {error}") from None
        return address

    def tags(self, address: Address) -> Tags:
        with self._client_ignoring_missing("s3:GetObject", address, "NoSuchKey") as client:
            content = client.get_object(Bucket=address.name, Key=MARKS_OBJECT)["Body"].read()
            with suppress(ValueError, TypeError):
                tags = dict(json.loads(content))
                return tags if tags.pop(OWN_URL, None) == str(address) else {}
        return {}

    def set_tags(self, address: Address, tags: Tags) -> None:
        content = json.dumps({**tags, OWN_URL: str(address)}).encode()
        with api.translated(f"s3:PutObject on {address}"):
            self._client().put_object(Bucket=address.name, Key=MARKS_OBJECT, Body=content)

    def delete(self, address: Address) -> None:
        tags = self.tags(address)
        try:
            super().delete(address)
        except CloudError:
            # Without its tags, it would count as gone.
            with suppress(CloudError):
                self.set_tags(address, tags)
            raise

    def caller_access(self, address: Address) -> BucketAccess | None:
        return BucketAccess(self._options(address, **self._keys())) if self.is_set_up() else None

    def uploaded_access(self, address: Address) -> BucketAccess | None:
        return self.caller_access(address)

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        return None

    def _create_bucket(self, address: Address, location: BucketLocation) -> None:
        with api.translated(f"s3:CreateBucket on {address}"):
            self._client().create_bucket(Bucket=address.name)

    def _empty(self, client: Any, name: str) -> None:
        def delete(key: str) -> None:
            client.delete_object(Bucket=name, Key=key)

        for page in client.get_paginator("list_objects_v2").paginate(Bucket=name):
            in_parallel(delete, [item["Key"] for item in page.get("Contents", ()) if item["Key"] != MARKS_OBJECT])
        # Last, so that a deletion that is cut short can be repeated.
        delete(MARKS_OBJECT)

    def _options(self, address: Address, **more: str) -> dict[str, str]:
        place = {"endpoint": self._endpoint(), "region": self._profile.get("region") or "auto"}
        style = {"force_path_style": str(not self._vendor.by_host).lower()}
        return {**buckets.RCLONE_OPTIONS, "provider": self._vendor.provider, **place, **style, **more}

    def _client(self, region: str | None = None) -> Any:
        return self._own_client

    @cached_property
    def _own_client(self) -> Any:
        config = api.s3_config(style="virtual" if self._vendor.by_host else "path")
        keys = {f"aws_{name}": value for name, value in self._keys().items()}
        region = self._profile.get("region") or "auto"
        with api.LOCK:
            return api.session().create_client("s3", region, endpoint_url=self._endpoint(), config=config, **keys)

    @cached_property
    def _profile(self) -> Mapping[str, Any]:
        api.require_extra()
        import botocore.session

        session = botocore.session.Session()
        for variable, file in ("credentials_file", self._vendor.credentials), ("config_file", self._vendor.config):
            if os.path.isfile(path := os.path.expanduser(file)):
                session.set_config_variable(variable, path)
        with api.translated(f"reading the profile {self._vendor.profile}"):
            return dict(session.full_config["profiles"].get(self._vendor.profile, {}))

    def _keys(self) -> dict[str, str]:
        keys = {name: self._profile[f"aws_{name}"] for name in buckets.KEYS.values() if f"aws_{name}" in self._profile}
        if not {"access_key_id", "secret_access_key"} <= keys.keys():
            file = self._vendor.credentials or "~/.aws/credentials"
            raise OtherAccountError(f"{self._name} needs keys in the profile {self._vendor.profile} of {file}.")
        return keys

    def _endpoint(self) -> str:
        if endpoint := self._profile.get("endpoint_url"):
            return str(endpoint)
        if self._name != "r2":
            file = self._vendor.config or "~/.aws/config"
            raise OtherAccountError(
                f"{self._name} needs an endpoint_url in the profile {self._vendor.profile} of {file}."
            )
        with suppress(OSError, ValueError):
            if (account := Path(R2_ACCOUNT).expanduser().read_text().strip()).isalnum():
                return f"https://{account}.r2.cloudflarestorage.com"
        raise OtherAccountError(f"r2 needs your Cloudflare account's id in {R2_ACCOUNT}.")
