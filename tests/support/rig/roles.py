"""An instance's role: the credentials that its metadata service hands out, and what they allow."""

import json
from fnmatch import fnmatchcase

from moto.ec2.models.instances import Instance
from moto.iam.models import Role, iam_backends

from support.rig.wire import ACCESS_KEY_PREFIX, S3_RIGHTS, Answer, Call, refusal

TOKEN = "rig-metadata-token"
TTL = "x-aws-ec2-metadata-token-ttl-seconds"
ROLES = "meta-data/iam/security-credentials/"


def role_of(instance: Instance) -> Role | None:
    backend = instance.ec2_backend
    associations = backend.iam_instance_profile_associations.values()
    names = {one.iam_instance_profile.name for one in associations if one.instance.id == instance.id}
    profiles = iam_backends[backend.account_id]["aws"].get_instance_profiles()
    return next((role for profile in profiles if profile.name in names for role in profile.roles), None)


def metadata(instance: Instance, method: str, path: str, headers: dict[str, str]) -> Answer:
    """IMDSv2 alone, and only its credentials, the instance's id and the public address."""
    headers = {name.lower(): value for name, value in headers.items()}
    if path == "api/token":
        is_right = method == "PUT" and TTL in headers
        return Answer(200, {TTL: headers[TTL]}, TOKEN.encode()) if is_right else Answer(400, {}, b"")
    if headers.get("x-aws-ec2-metadata-token") != TOKEN:
        return Answer(401, {}, b"")
    if path == "meta-data/instance-id":
        return Answer(200, {}, instance.id.encode())
    if path == "meta-data/public-ipv4" and instance.public_ip:
        return Answer(200, {}, instance.public_ip.encode())
    if not (role := role_of(instance)) or path not in (ROLES, ROLES + role.name):
        return Answer(404, {}, b"")
    key = ACCESS_KEY_PREFIX + instance.ec2_backend.account_id
    credentials = {"Code": "Success", "AccessKeyId": key, "SecretAccessKey": "not-a-secret", "Token": instance.id}
    credentials["Expiration"] = "2999-01-01T00:00:00Z"
    return Answer(200, {}, (role.name if path == ROLES else json.dumps(credentials)).encode())


def denial(call: Call, caller: Instance, target: Instance | None) -> Answer | None:
    """By the role's inline policies: their actions, the buckets that they name, and conditions on the target's tags."""
    role, action, resource = role_of(caller), f"{call.service}:{call.action}", "*"
    if call.service == "cloudcontrolapi":
        action = f"cloudformation:{call.action}"
    if call.service == "s3":
        action = f"s3:{S3_RIGHTS.get(call.action, call.action)}"
        resource = f"arn:aws:s3:::{call.params.get('Bucket')}" + "/key" * ("Key" in call.params)
    tags = {f"aws:ResourceTag/{tag['key']}": tag["value"] for tag in target.get_tags()} if target else {}
    for document in role.policies.values() if role else ():
        for statement in json.loads(document)["Statement"]:
            conditions = statement.get("Condition", {}).get("StringEquals", {})
            is_named = any(fnmatchcase(action, pattern) for pattern in statement["Action"])
            is_named &= statement["Resource"] == "*" or any(fnmatchcase(resource, r) for r in statement["Resource"])
            if statement["Effect"] == "Allow" and is_named and conditions.items() <= tags.items():
                return None
    if call.service == "s3":
        return refusal("s3", "AccessDenied", "Access Denied", 403)
    if call.service == "cloudcontrolapi":
        return refusal(call.service, "AccessDeniedException", f"The role is not authorized to perform {action}.")
    return refusal("ec2", "UnauthorizedOperation", "You are not authorized to perform this operation.", 403)
