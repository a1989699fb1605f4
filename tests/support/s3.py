"""moto's S3 on loopback, for tests that mount a bucket on `local`: `def test(user, s3): s3.connect(user)`."""

import os
import socket
import sys
import threading
from pathlib import Path

import support.rig  # noqa: F401
from skystack_agent import processes
from skystack_agent.buckets import fuse

RCLONE = Path(sys.prefix, "rclone/usr/local/bin/rclone")
ACCOUNT = "123456789012"
READS = ("Get", "Head", "List")


class S3:
    """moto's state is global: one at a time in a process."""

    def __enter__(self):
        from botocore.session import Session

        from support.rig import endpoint, wire

        assert RCLONE.exists(), "no rclone: `make rig` installs one"
        self.calls, self._lock, self._users = [], threading.Lock(), []
        # While this is set, every write is refused. Without credentials, only these buckets can be read.
        self.refuses_writes, self.public = False, set()
        self._endpoint = endpoint.Endpoint(socket.socket(), "127.0.0.1", self._answer, port=0)
        self.url = self._endpoint.url
        self.keys = {"AWS_ACCESS_KEY_ID": wire.ACCESS_KEY_PREFIX + ACCOUNT, "AWS_SECRET_ACCESS_KEY": "not-a-secret"}
        self.variables = {**self.keys, "AWS_ENDPOINT_URL_S3": self.url}
        keys = {name.lower(): value for name, value in self.keys.items()}
        self.client = Session().create_client("s3", "us-east-1", endpoint_url=self.url, **keys)
        return self

    def __exit__(self, *_):
        from moto.core.base_backend import BackendDict

        # A failed test leaves its mounts, which pytest would later try to empty.
        for user in self._users:
            processes.end(user.processes, grace=0)
            for _, _, point in fuse.mounts_of("self"):
                if Path(point).is_relative_to(user.base):
                    fuse.detach(point, may_use_sudo=False)
        self._endpoint.close()
        BackendDict.reset()
        assert self._endpoint.crashes == []

    def connect(self, user):
        """Gives the user rclone and credentials. They are for S3 alone, so a task must say `infra: local`."""
        give_rclone(user.bin)
        user.env |= self.variables | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
        self._users.append(user)

    def make(self, bucket, files=()):
        self.client.create_bucket(Bucket=bucket)
        for name, text in dict(files).items():
            self.client.put_object(Bucket=bucket, Key=name, Body=text.encode())

    def buckets(self):
        return sorted(bucket["Name"] for bucket in self.client.list_buckets()["Buckets"])

    def files(self, bucket):
        return files(self.client, bucket)

    def _answer(self, method, url, headers, body):
        from moto.core.botocore_stubber import BotocoreStubber

        from support.rig import wire

        is_anonymous = "authorization" not in map(str.lower, headers)
        signature = {"Authorization": f"Credential={self.keys['AWS_ACCESS_KEY_ID']}/0/us-east-1/s3/"}
        try:
            call, request = wire.parse(method, url, headers | (signature if is_anonymous else {}), body)
        except PermissionError:
            return wire.refusal("s3", "InvalidAccessKeyId", "The key does not exist.", 403)
        self.calls.append(call)
        is_read = call.action.startswith(READS)
        if is_anonymous and not (is_read and call.params.get("Bucket") in self.public):
            return wire.refusal("s3", "AccessDenied", "Access Denied", 403)
        if self.refuses_writes and not is_read:
            return wire.refusal("s3", "AccessDenied", "Access Denied", 403)
        with self._lock:
            status, headers, body = BotocoreStubber().process_request(request)
        return wire.Answer(status, dict(headers), body.encode() if isinstance(body, str) else body or b"")


def give_rclone(folder):
    if not os.path.lexists(folder / "rclone"):
        (folder / "rclone").symlink_to(RCLONE)


def files(client, bucket):
    """Each file's text by its name, without the markers of folders."""
    names = (item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", ()))
    return {n: client.get_object(Bucket=bucket, Key=n)["Body"].read().decode() for n in names if not n.endswith("/")}
