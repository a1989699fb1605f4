"""A stand-in on loopback for Pulumi Cloud's HTTP API, as far as the CLI needs it for skystack's commands.

Paths, bodies and error texts are those that the CLI's client sends and expects (pkg/backend/httpstate). A user's token
is their name. Leases do not lapse, and secrets are not encrypted.
"""

import gzip
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

BUSY = 409, "Conflict: Another update is currently in progress."


class Refusal(Exception):
    """An HTTP status and the service's message."""


@dataclass
class Stack:
    deployment: dict = field(default_factory=dict)
    # By id, and whether or not they were started.
    updates: dict = field(default_factory=dict)
    # Those that were started, newest first, without previews.
    history: list = field(default_factory=list)

    @property
    def is_busy(self):
        return bool(self.history) and self.history[0]["result"] == "in-progress"

    @property
    def resources(self):
        return self.deployment.get("resources") or []

    def add_update(self, kind, environment):
        key = f"update-{len(self.updates)}"
        self.updates[key] = {"id": key, "kind": kind, "environment": environment, "result": "not-started"}
        return self.updates[key]

    def start(self, update):
        if update["kind"] != "preview":
            if self.is_busy:
                raise Refusal(*BUSY)
            self.history.insert(0, update)
        update.update(result="in-progress", startTime=int(time.time()), version=len(self.history))

    def finish(self, update, result):
        update.update(endTime=int(time.time()), result=result)


class PulumiCloud:
    """Every user is a member of these organisations, and has a personal one."""

    def __init__(self, *organizations):
        self.organizations = organizations
        # All stacks are in this one.
        self.project = "skystack"
        # By "ORGANISATION/NAME".
        self.stacks = {}
        self.revoked_tokens = set()
        # Called with the method and the path before each request is answered.
        self.before = lambda method, path: None
        self._turn = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, method, path, token, body):
        with self._turn:
            self.before(method, path)
            if token in self.revoked_tokens:
                raise Refusal(401, "Unauthorized: No credentials provided or are invalid.")
            visible = [token, *self.organizations]
            match method, path.split("/")[2:]:
                case "GET", ["user"]:
                    return {"githubLogin": token, "organizations": [{"githubLogin": name} for name in visible]}
                case "GET", ["user", "stacks"]:
                    return {"stacks": [self._summary(key) for key in self.stacks if key.split("/")[0] in visible]}
                case "POST", ["stacks", organization, self.project]:
                    if (key := f"{organization}/{body['stackName']}") in self.stacks:
                        raise Refusal(409, f"Conflict: Stack '{key}' already exists")
                    self.stacks[key] = Stack()
                    return {}
                case _, ["stacks", organization, self.project, name, *rest] if f"{organization}/{name}" in self.stacks:
                    return self._on_stack(f"{organization}/{name}", method, rest, body)
            raise Refusal(404, "Not Found")

    def _summary(self, key):
        (organization, name), stack = key.split("/"), self.stacks[key]
        summary = {"orgName": organization, "projectName": self.project, "stackName": name}
        if stack.history:
            summary["lastUpdate"] = 0 if stack.is_busy else stack.history[0]["endTime"]
            summary["resourceCount"] = len(stack.resources)
            summary["activeUpdate"] = stack.history[0]["id"]
        return summary

    def _on_stack(self, key, method, rest, body):
        stack = self.stacks[key]
        match method, rest:
            case "GET", []:
                return self._summary(key)
            case "DELETE", []:
                if stack.is_busy:
                    raise Refusal(*BUSY)
                if stack.resources and "force=true" not in body["query"]:
                    raise Refusal(400, "Bad Request: Stack still contains resources.")
                del self.stacks[key]
                return {}
            case "GET", ["export"]:
                return {"version": 3, "deployment": stack.deployment}
            case "POST", ["import"]:
                stack.start(update := stack.add_update("import", {}))
                stack.deployment = body["deployment"]
                stack.finish(update, "succeeded")
                return {"updateId": update["id"]}
            case "GET", ["updates"]:
                return {"updates": stack.history[:1]}
            case "POST", ["encrypt"]:
                return {"ciphertext": body["plaintext"]}
            case "POST", ["decrypt"]:
                return {"plaintext": body["ciphertext"]}
            case "POST", ["batch-decrypt"]:
                return {"plaintexts": {text: text for text in body["ciphertexts"] or ()}}
            case "POST", ["decrypt", _]:
                return {}
            case "POST", ["update" | "preview" | "refresh" | "destroy" as kind]:
                return {"updateID": stack.add_update(kind, body["metadata"]["environment"])["id"]}
            case _, [_, update, *action] if update in stack.updates:
                return _on_update(stack, stack.updates[update], method, action, body)
        raise Refusal(404, "Not Found")


def _on_update(stack, update, method, action, body):
    if method == "GET":
        return {"status": update["result"], "events": []}
    if not action:
        stack.start(update)
        return {"version": update["version"], "token": "lease"}
    if update["result"] != "in-progress":
        raise Refusal(409, "Conflict: The Update has already completed")
    if action == ["checkpoint"] and "deployment" in body:
        stack.deployment = body["deployment"]
    elif action in (["complete"], ["cancel"]):
        stack.finish(update, body.get("status", "failed"))
    return {"token": "lease"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if content and self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        body = json.loads(content or "{}") | {"query": address.query}
        token = self.headers.get("Authorization", "").rpartition(" ")[2]
        try:
            status, answer = 200, self.server.cloud.answer(self.command, address.path, token, body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"code": refusal.args[0], "message": refusal.args[1]}
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass
