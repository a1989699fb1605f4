"""Creates, lists and deletes a task's buckets in S3, and tells rclone how to reach them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from skystack.clouds.aws import api, permissions
from skystack.clouds.aws.credentials import fingerprint
from skystack.clouds.aws.tags import of_resource
from skystack.clouds.buckets import BucketAccess, BucketLocation, BucketStore, Tags
from skystack.clouds.common.errors import ignore
from skystack.clouds.model import ClusterRef
from skystack.errors import CloudError, InputError
from skystack.system.parallel import in_parallel
from skystack.task.buckets import Address

KEYS = {
    "AWS_ACCESS_KEY_ID": "access_key_id",
    "AWS_SECRET_ACCESS_KEY": "secret_access_key",
    "AWS_SESSION_TOKEN": "session_token",
}
# Directory markers keep empty folders. Without the check, rclone would try to make the bucket before each upload.
RCLONE_OPTIONS = {"type": "s3", "no_check_bucket": "true", "directory_markers": "true"}
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}
MISSING = ("404", "NoSuchBucket")
# The only region that must not be named when a bucket is made.
FIRST_REGION = "us-east-1"


class S3Store(BucketStore):
    cloud = "aws"
    secrets = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

    def __init__(self, name: str = "s3") -> None:
        self._name = name
        # By bucket, as far as they are known.
        self._regions: dict[str, str] = {}

    def is_set_up(self) -> bool:
        with suppress(CloudError):
            return bool(api.access_key())
        return False

    def exists(self, address: Address) -> bool:
        with self._client_ignoring_missing("s3:ListBucket", address) as client:
            headers = client.head_bucket(Bucket=address.name)["ResponseMetadata"]["HTTPHeaders"]
            self._regions[address.name] = headers.get("x-amz-bucket-region", "")
            return True
        return False

    def tags(self, address: Address) -> Tags:
        with self._client_ignoring_missing("s3:GetBucketTagging", address, "NoSuchTagSet") as client:
            return of_resource(client.get_bucket_tagging(Bucket=address.name))
        return {}

    def create(self, address: Address, tags: Tags, location: BucketLocation) -> None:
        if "_" in address.name:
            raise InputError(f"{address} cannot be made: this store does not allow _ in a bucket's name.")
        self._create_bucket(address, location)
        # In us-east-1 and in some other stores, making a bucket that one has already succeeds.
        with api.translated(f"s3:ListBucket on {address}"):
            has_files = self._client_for(address).list_objects_v2(Bucket=address.name, MaxKeys=1).get("Contents")
        if has_files or self.tags(address):
            raise CloudError(f"Somebody has just made {address}. Try again.")
        try:
            self.set_tags(address, tags)
        except CloudError:
            # Without its tags, it would pass for the user's own.
            with suppress(CloudError), api.translated("s3:DeleteBucket"):
                self._client().delete_bucket(Bucket=address.name)
            raise

    def _create_bucket(self, address: Address, location: BucketLocation) -> None:
        self._regions[address.name] = region = location.region or api.home_region()
        place = {} if region == FIRST_REGION else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with api.translated(f"s3:CreateBucket on {address}"):
            self._client(region).create_bucket(Bucket=address.name, **place)
            self._client(region).get_waiter("bucket_exists").wait(Bucket=address.name, WaiterConfig={"Delay": 1})

    def set_tags(self, address: Address, tags: Tags) -> None:
        pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
        with api.translated(f"s3:PutBucketTagging on {address}"):
            self._client_for(address).put_bucket_tagging(Bucket=address.name, Tagging={"TagSet": pairs})

    def delete(self, address: Address) -> None:
        with self._client_ignoring_missing("the deletion", address) as client:
            self._empty(client, address.name)
            client.delete_bucket(Bucket=address.name)

    def _empty(self, client: Any, name: str) -> None:
        for page in client.get_paginator("list_object_versions").paginate(Bucket=name):
            items = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
            versions = [{"Key": item["Key"], "VersionId": item["VersionId"]} for item in items]
            answer = client.delete_objects(Bucket=name, Delete={"Objects": versions, "Quiet": True}) if versions else {}
            for error in answer.get("Errors", ()):
                raise api.AwsError(f"AWS refused to empty {name}: {error['Code']}", error["Code"])

    def listing(self) -> dict[Address, Tags]:
        def readable_tags(address: Address) -> Tags:
            # A bucket's own policy may shut the caller out.
            with suppress(api.AwsError):
                return self.tags(address)
            return {}

        with api.translated("s3:ListAllMyBuckets"):
            names = [bucket["Name"] for bucket in self._client().list_buckets()["Buckets"]]
        addresses = [Address(self._name, name) for name in names]
        return dict(zip(addresses, in_parallel(readable_tags, addresses), strict=True))

    def caller_access(self, address: Address) -> BucketAccess | None:
        if not self.is_set_up():
            return None
        # rclone finds and renews them as the AWS CLI does.
        variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        variables |= {name: os.path.abspath(os.path.expanduser(v)) for name, v in variables.items() if "_FILE" in name}
        return BucketAccess(self._options(address, env_auth="true"), {**variables, "HOME": str(Path.home())})

    def task_access(self, address: Address, variables: Mapping[str, str]) -> BucketAccess | None:
        keys = {option: variables[name] for name, option in KEYS.items() if variables.get(name)}
        has_keys = {"access_key_id", "secret_access_key"} <= keys.keys()
        return BucketAccess(self._options(address, **keys)) if has_keys else None

    def uploaded_access(self, address: Address) -> BucketAccess | None:
        profile = {"AWS_PROFILE": os.environ["AWS_PROFILE"]} if os.environ.get("AWS_PROFILE") else {}
        return BucketAccess(self._options(address, env_auth="true"), NO_METADATA | profile)

    def identity_access(self, address: Address, cluster: ClusterRef, identity: str | None) -> BucketAccess | None:
        if cluster.cloud == self.cloud and (identity or not permissions.lacks_role(cluster)):
            return BucketAccess(self._options(address, env_auth="true"))
        if cluster.cloud == "kubernetes":
            # A pod may have keys, or a role that its service account stands for. Both come through variables.
            return BucketAccess(self._options(address, env_auth="true"), NO_METADATA)
        return None

    def public_access(self, address: Address) -> BucketAccess | None:
        return BucketAccess(self._options(address), is_anonymous=True)

    def _options(self, address: Address, **more: str) -> dict[str, str]:
        """Returns rclone's options. If the bucket's region is not known, rclone follows S3's redirect to it."""
        options = {
            **RCLONE_OPTIONS,
            "provider": "AWS",
            "region": self._regions.get(address.name) or FIRST_REGION,
            **more,
        }
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        with suppress(CloudError), api.translated("reading its settings"):
            endpoint = self._client().meta.endpoint_url
        if endpoint and ".amazonaws.com" not in (urlsplit(endpoint).hostname or ""):
            options |= {"provider": "Other", "endpoint": endpoint}
        return options

    def _client(self, region: str | None = None) -> Any:
        with api.LOCK:
            return _client(region or api.home_region(), fingerprint())

    def _client_for(self, address: Address) -> Any:
        return self._client(self._regions.get(address.name))

    @contextmanager
    def _client_ignoring_missing(self, what: str, address: Address, *ignored: str) -> Iterator[Any]:
        with api.translated(f"{what} on {address}"):
            client = self._client_for(address)
        with ignore(*MISSING, *ignored), api.translated(f"{what} on {address}"):
            yield client


@lru_cache(maxsize=8)
def _client(region: str, _fingerprint: str) -> Any:
    return api.session().create_client("s3", region, config=api.s3_config())
