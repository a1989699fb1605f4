"""Lets a cluster's own role use the task's buckets, through an inline policy that is deleted with the role."""

import json
from collections.abc import Sequence

from skystack.clouds.aws import tags
from skystack.clouds.aws.api import Json, Service
from skystack.clouds.aws.permissions import lacks_role
from skystack.clouds.buckets import BucketGrant
from skystack.clouds.model import ClusterRef

POLICY = "skystack-buckets"
READING = ["s3:GetBucketLocation", "s3:GetObject", "s3:ListBucket"]
WRITING = ["s3:AbortMultipartUpload", "s3:DeleteObject", "s3:ListMultipartUploadParts", "s3:PutObject"]


def change(cluster: ClusterRef, wanted: Sequence[BucketGrant]) -> list[str]:
    """Replaces the role's policy on buckets. Does nothing for a cluster without its own role."""
    if tags.IAM not in cluster.services or lacks_role(cluster):
        return []
    iam, path = Service("iam"), tags.iam_path(cluster.id)
    for role in (role for role in iam.listing("list_roles", "Roles", PathPrefix=path) if role["Path"] == path):
        name = role["RoleName"]
        if wanted:
            document = json.dumps(policy(wanted, partition=role["Arn"].split(":")[1]))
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
