"""A folder backend, in the layout of Pulumi's own."""

import json
import os
import sys
import time
from contextlib import contextmanager, suppress

SIGNATURE, SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


class PulumiError(Exception):
    """What the command prints before it exits with an error."""


def _folder(*parts):
    url = os.environ["PULUMI_BACKEND_URL"]
    root = url.removeprefix("file://")
    if not os.path.isdir(root):
        raise PulumiError(f'unable to open bucket "{url}": no such file or directory')
    return os.path.join(root, ".pulumi", *parts)


def _now():
    seconds = time.time()
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f"{seconds % 1:.6f}Z"[1:]


def _write(path, content):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(partial := f"{path}.{os.getpid():x}.tmp", "w") as file:
        file.write(json.dumps(content))
    os.replace(partial, path)


def _json_files(folder):
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [name for name in names if name.endswith(".json")]


def map_secrets(value, form):
    """Returns the value with each secret as a provider has it (`value`), as stored (`ciphertext`) or as shown."""
    if isinstance(value, list):
        return [map_secrets(item, form) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(SIGNATURE) != SECRET:
        return {key: map_secrets(item, form) for key, item in value.items()}
    text = json.dumps(value["value"]) if "value" in value else bytes.fromhex(value["ciphertext"]).decode()
    forms = {"value": json.loads(text), "ciphertext": text.encode().hex(), "plaintext": text}
    return {SIGNATURE: SECRET, form: forms[form]}


def stacks():
    return [Stack(name.removesuffix(".json")) for name in _json_files(_folder("stacks/skystack"))]


class Stack:
    def __init__(self, name):
        self.name = name
        self._file = _folder("stacks/skystack", f"{name}.json")
        self._locks = _folder("locks/organization/skystack", name)

    def create(self):
        if os.path.exists(self._file):
            raise PulumiError(f"stack 'organization/skystack/{self.name}' already exists")
        self.save({})

    def load(self):
        try:
            with open(self._file) as file:
                return json.load(file)["checkpoint"]["latest"]
        except FileNotFoundError:
            raise PulumiError(f"no stack named '{self.name}' found") from None

    def save(self, deployment):
        latest = deployment | {"manifest": {"time": _now()}}
        _write(self._file, {"version": 3, "checkpoint": {"stack": self.name, "latest": latest}})

    def remove(self):
        os.unlink(self._file)

    def summary(self):
        deployment = self.load()
        count = len(deployment.get("resources", ()))
        return {"name": self.name, "lastUpdate": deployment["manifest"]["time"], "resourceCount": count}

    @contextmanager
    def lock(self):
        own = os.path.join(self._locks, f"{os.urandom(8).hex()}.json")
        self._refuse_other_locks(own)
        pid = getattr(sys, "started_as_pid", os.getpid())
        _write(own, {"pid": pid, "username": "user", "hostname": os.uname().nodename, "timestamp": _now()})
        try:
            self._refuse_other_locks(own)
            yield
        finally:
            with suppress(FileNotFoundError):
                os.unlink(own)

    def _refuse_other_locks(self, own):
        lines = []
        for path in {os.path.join(self._locks, name) for name in _json_files(self._locks)} - {own}:
            with suppress(FileNotFoundError), open(path) as file:
                holder = "{username}@{hostname} (pid {pid}) at {timestamp}".format(**json.load(file))
                lines.append(f"  file://{path}: created by {holder}")
        if lines:
            raise PulumiError("\n".join([f"the stack is currently locked by {len(lines)} lock(s).", *lines]))
