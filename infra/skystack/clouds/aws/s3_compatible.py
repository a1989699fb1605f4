"""Stores that speak S3. Each is a profile with keys and an endpoint, in the files where SkyPilot looks for it."""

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
# Among the marks. A copy of a bucket's files into one of the user's own must not make that one skystack's.
OWN_URL = "url"


class Kind(NamedTuple):
    profile: str
    # Where these are missing, AWS's own files are read.
    credentials: str = ""
    config: str = ""
    provider: str = "Other"
    by_host: bool = False


KINDS = {
    "r2": Kind("r2", "~/.cloudflare/r2.credentials", provider="Cloudflare"),
    "nebius": Kind("nebius"),
    "coreweave": Kind("cw", "~/.coreweave/cw.credentials", "~/.coreweave/cw.config", by_host=True),
    "vastdata": Kind("vastdata", "~/.vastdata/vastdata.credentials", "~/.vastdata/vastdata.config"),
    "oci": Kind("oci"),
    "ibm": Kind("ibm", provider="IBMCOS"),
}


class Lookalike(buckets.S3Store):
    """Not all of them have tags or versions, so a bucket's marks are an object in it."""

    def __init__(self, store: str) -> None:
        super().__init__()
        self._name, self._kind = store, KINDS[store]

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
        with self._unless_missing("s3:GetObject", address, "NoSuchKey") as client:
            content = client.get_object(Bucket=address.name, Key=MARKS_OBJECT)["Body"].read()
            with suppress(ValueError, TypeError):
                marks = dict(json.loads(content))
                return marks if marks.pop(OWN_URL, None) == str(address) else {}
        return {}

    def set_tags(self, address: Address, marks: Tags) -> None:
        content = json.dumps({**marks, OWN_URL: str(address)}).encode()
        with api.translated(f"s3:PutObject on {address}"):
            self._client().put_object(Bucket=address.name, Key=MARKS_OBJECT, Body=content)

    def delete(self, address: Address) -> None:
        marks = self.tags(address)
        try:
            super().delete(address)
        except CloudError:
            # Without its marks, it would count as gone.
            with suppress(CloudError):
                self.set_tags(address, marks)
            raise

    def caller_access(self, address: Address) -> BucketAccess | None:
        return BucketAccess(self._options(address, **self._keys())) if self.is_set_up() else None

    def uploaded_access(self, address: Address) -> BucketAccess | None:
        return self.caller_access(address)

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        return None

    @property
    def _store(self) -> str:
        return self._name

    def _make(self, address: Address, site: BucketLocation) -> None:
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
        style = {"force_path_style": str(not self._kind.by_host).lower()}
        return {**buckets.COMMON, "provider": self._kind.provider, **place, **style, **more}

    def _client(self, region: str | None = None) -> Any:
        return self._own_client

    @cached_property
    def _own_client(self) -> Any:
        from botocore.config import Config

        style = Config(s3={"addressing_style": "virtual" if self._kind.by_host else "path"})
        keys = {f"aws_{name}": value for name, value in self._keys().items()}
        region, settings = self._profile.get("region") or "auto", buckets.settings().merge(style)
        with api.LOCK:
            return api.session().create_client("s3", region, endpoint_url=self._endpoint(), config=settings, **keys)

    @cached_property
    def _profile(self) -> Mapping[str, Any]:
        api.require_extra()
        import botocore.session

        session = botocore.session.Session()
        for variable, file in ("credentials_file", self._kind.credentials), ("config_file", self._kind.config):
            if os.path.isfile(path := os.path.expanduser(file)):
                session.set_config_variable(variable, path)
        with api.translated(f"reading the profile {self._kind.profile}"):
            return dict(session.full_config["profiles"].get(self._kind.profile, {}))

    def _keys(self) -> dict[str, str]:
        keys = {name: self._profile[f"aws_{name}"] for name in buckets.KEYS.values() if f"aws_{name}" in self._profile}
        if not {"access_key_id", "secret_access_key"} <= keys.keys():
            file = self._kind.credentials or "~/.aws/credentials"
            raise OtherAccountError(f"{self._name} needs keys in the profile {self._kind.profile} of {file}.")
        return keys

    def _endpoint(self) -> str:
        if endpoint := self._profile.get("endpoint_url"):
            return str(endpoint)
        if self._name != "r2":
            file = self._kind.config or "~/.aws/config"
            raise OtherAccountError(
                f"{self._name} needs an endpoint_url in the profile {self._kind.profile} of {file}."
            )
        with suppress(OSError, ValueError):
            if (account := Path(R2_ACCOUNT).expanduser().read_text().strip()).isalnum():
                return f"https://{account}.r2.cloudflarestorage.com"
        raise OtherAccountError(f"r2 needs your Cloudflare account's id in {R2_ACCOUNT}.")
