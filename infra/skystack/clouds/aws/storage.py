"""S3 for a cluster: its role's inline policy on the task's buckets, and the files of a Pulumi backend."""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from skystack.clouds.aws import api, buckets, tags
from skystack.clouds.aws.api import Json, Service, fingerprint
from skystack.clouds.aws.permissions import lacks_role
from skystack.clouds.buckets import BucketGrant, BucketStore
from skystack.clouds.common.errors import ignore
from skystack.clouds.features import StateFiles, Storage, split_address
from skystack.clouds.model import ClusterRef
from skystack.task.buckets import Address

POLICY = "skystack-buckets"
READING = ["s3:GetBucketLocation", "s3:GetObject", "s3:ListBucket"]
WRITING = ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:ListMultipartUploadParts", "s3:PutObject"]


class AwsStorage(Storage):
    def state_files(self, url: str) -> StateFiles:
        return S3StateFiles(url)

    def bucket_store(self, name: str) -> BucketStore:
        return buckets.S3Store() if name == "s3" else buckets.S3CompatibleStore(name)

    def grant(self, cluster: ClusterRef, grants: Sequence[BucketGrant], former: Collection[Address]) -> list[str]:
        if tags.IAM not in cluster.services or lacks_role(cluster):
            return []
        iam, path = Service("iam"), tags.iam_path(cluster.id)
        for role in (role for role in iam.listing("list_roles", "Roles", PathPrefix=path) if role["Path"] == path):
            name = role["RoleName"]
            if grants:
                document = json.dumps(policy(grants, partition=role["Arn"].split(":")[1]))
                iam.call("put_role_policy", RoleName=name, PolicyName=POLICY, PolicyDocument=document)
            elif POLICY in iam.call("list_role_policies", RoleName=name)["PolicyNames"]:
                iam.call("delete_role_policy", RoleName=name, PolicyName=POLICY)
        return []


def policy(wanted: Sequence[BucketGrant], partition: str) -> Json:
    statements = []
    for actions, chosen in (READING, wanted), (WRITING, [grant for grant in wanted if grant.may_write]):
        arns = [f"arn:{partition}:s3:::{grant.address.name}{below}" for grant in chosen for below in ("", "/*")]
        if arns:
            statements.append({"Effect": "Allow", "Action": actions, "Resource": arns})
    return {"Version": "2012-10-17", "Statement": statements}


class S3StateFiles(StateFiles):
    def __init__(self, url: str) -> None:
        api.require_extra()
        self._name, self._prefix, self._query = split_address(url)

    def listing(self, folder: str) -> dict[str, str]:
        start = f"{self._prefix}{folder}/"
        with api.translated(f"s3:ListBucket on {self._name}"):
            lister = self._client().get_paginator("list_objects_v2")
            pages = lister.paginate(Bucket=self._name, Prefix=start, Delimiter="/")
            return {item["Key"][len(start) :]: item["ETag"] for page in pages for item in page.get("Contents", ())}

    def read(self, name: str) -> bytes | None:
        with ignore("NoSuchKey"), api.translated(f"s3:GetObject on {self._name}"):
            return bytes(self._client().get_object(Bucket=self._name, Key=self._prefix + name)["Body"].read())
        return None

    def write(self, name: str, content: bytes) -> None:
        with api.translated(f"s3:PutObject on {self._name}"):
            self._client().put_object(Bucket=self._name, Key=self._prefix + name, Body=content)

    def delete(self, name: str) -> None:
        with api.translated(f"s3:DeleteObject on {self._name}"):
            self._client().delete_object(Bucket=self._name, Key=self._prefix + name)

    def _client(self) -> Any:
        return _client(self._query, fingerprint())


@lru_cache(maxsize=2)
def _client(query: str, _fingerprint: str) -> Any:
    """Returns a client with the options that Pulumi reads from the query of the backend's URL."""
    given = dict(parse_qsl(query))

    def is_on(*keys: str) -> bool:
        return any(given.get(key, "").lower() in ("1", "t", "true") for key in keys)

    endpoint = given.get("endpoint")
    if endpoint and "://" not in endpoint:
        endpoint = f"{'http' if is_on('disableSSL', 'disable_https') else 'https'}://{endpoint}"
    by_path = is_on("s3ForcePathStyle", "use_path_style", "hostname_immutable")
    config = api.s3_config(connect_timeout=5, read_timeout=10, attempts=2, style="path" if by_path else "auto")
    session = api.new_session(given.get("profile"))
    return session.create_client("s3", given.get("region") or api.home_region(), endpoint_url=endpoint, config=config)
