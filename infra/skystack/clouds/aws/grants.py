"""What a cluster's own role may do in S3. It is a policy inside the role, and goes with it."""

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


def change(cluster: ClusterRef, rights: Sequence[BucketGrant]) -> list[str]:
    if tags.IAM not in cluster.services or lacks_role(cluster):
        return []
    iam, path = Service("iam"), tags.iam_path(cluster.id)
    for role in (role for role in iam.listing("list_roles", "Roles", PathPrefix=path) if role["Path"] == path):
        name = role["RoleName"]
        if rights:
            document = json.dumps(policy(rights, partition=role["Arn"].split(":")[1]))
            iam.call("put_role_policy", RoleName=name, PolicyName=POLICY, PolicyDocument=document)
        elif POLICY in iam.call("list_role_policies", RoleName=name)["PolicyNames"]:
            iam.call("delete_role_policy", RoleName=name, PolicyName=POLICY)
    return []


def policy(rights: Sequence[BucketGrant], partition: str) -> Json:
    statements = []
    for actions, chosen in (READING, rights), (WRITING, [right for right in rights if right.may_write]):
        arns = [f"arn:{partition}:s3:::{right.address.name}{below}" for right in chosen for below in ("", "/*")]
        statements += [{"Effect": "Allow", "Action": actions, "Resource": arns}] * bool(arns)
    return {"Version": "2012-10-17", "Statement": statements}
