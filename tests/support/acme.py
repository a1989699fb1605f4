"""A stand-in for the example cloud's REST API, on loopback. Its instances are local nodes behind a stand-in for ssh."""

import itertools
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from skystack.clouds.local.node import LocalNode
from support.user import REPOSITORY

ACCOUNTS = {"key-1": "team-1", "key-2": "team-2"}
# It opens no connection. A login needs the instance's port, its user, and the private half of its registered key.
SSH = """\
#!{python} -IS
import json, os, pathlib, subprocess, sys
options = dict(word[2:].split("=", 1) for word in reversed(sys.argv[1:-1]) if word.startswith("-o"))
if "-O" in sys.argv:
    sys.exit()
node = pathlib.Path({folder!r}, "i-" + options.get("Port", "22"))
if sys.argv[-2] != "127.0.0.1" or not (node / "authorized_key").exists():
    print("Connection refused", file=sys.stderr)
    sys.exit(255)
key = subprocess.check_output(["ssh-keygen", "-yf", options["IdentityFile"].strip('"')], text=True)
if options["User"] != "ubuntu" or key.split()[1] not in (node / "authorized_key").read_text().split():
    print("Permission denied (publickey).", file=sys.stderr)
    sys.exit(255)
os.chdir(node / "home")
os.execve("/bin/sh", ["sh", "-c", sys.argv[-1]], json.loads((node / "boot.json").read_text())["environment"])
"""


def install(folder):
    """Builds the example package and installs it into a folder, without a network."""
    flags = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"
    package = REPOSITORY / "examples/skystack-acme"
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, "--target", folder, package], check=True)


def refusal(status, code):
    return status, {"error": {"code": code, "message": "No."}}


class Acme:
    """Pages hold one item, so every listing has to be followed to its end."""

    def __init__(self, folder, boots=True):
        self.folder, self._boots, self._ids = folder, boots, itertools.count(2201)
        self.instances, self.keys, self.requests = {}, {}, []
        # For "METHOD path", the answers to give in place of the next real ones. None closes the connection.
        self.lost, self.refused = {}, {}
        self.out_of_stock, self.fails_after_accepting = set(), set()
        acme = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                address, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                key = self.headers.get("Authorization", "").removeprefix("Bearer ")
                given = json.loads(data) if data else dict(parse_qsl(address.query))
                if answer := acme._answer(f"{self.command} {address.path.removeprefix('/v1/')}", key, given):
                    self.send_response_only(answer[0])
                    self.end_headers()
                    self.wfile.write(json.dumps(answer[1]).encode())

            do_GET = do_POST = do_DELETE = answer

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.env = {"ACME_API_URL": f"http://127.0.0.1:{self._server.server_port}/v1", "ACME_API_KEY": "key-1"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for instance_id in self.instances:
            self._node(instance_id).destroy()

    def connect(self, user, site):
        user.env |= self.env | {"PYTHONPATH": str(site)}
        user.write(user.bin / "ssh", SSH.format(python=sys.executable, folder=str(self.folder))).chmod(0o755)

    def creates(self):
        return self.requests.count("POST instances")

    def _node(self, instance_id):
        return LocalNode(self.folder / instance_id)

    def _answer(self, request, key, given):
        self.requests.append(request)
        if key not in ACCOUNTS:
            return refusal(401, "invalid_key")
        if self.refused.get(request):
            return self.refused[request].pop(0)
        answer = self._act(*request.replace("/", " ").split(), account=ACCOUNTS[key], given=given)
        return self.lost[request].pop(0) if self.lost.get(request) else answer

    def _act(self, method, kind, item_id=None, action=None, *, account, given):
        if kind == "account":
            return 200, {"id": account}
        if kind == "stock":
            return 200, {"data": [{"region": r, "available": r not in self.out_of_stock} for r in ("east", "west")]}
        items = self.instances if kind == "instances" else self.keys
        if method == "GET":
            return self._page(list(items.values()) if account == "team-1" else [], int(given.get("cursor", 0)))
        if not item_id:
            return 201, (self._create(given) if kind == "instances" else self._add_key(given))
        if item_id not in items:
            return refusal(404, "not_found")
        if action == "start":
            self._boot(items[item_id])
        elif action == "stop":
            self._node(item_id).stop()
            (self.folder / item_id / "authorized_key").unlink(missing_ok=True)
            items[item_id]["status"] = "off"
        else:
            self._node(item_id).destroy()
            del items[item_id]
        return 200, {}

    def _page(self, items, start):
        page = [dict(item) for item in items[start : start + 1]]
        # A new instance is seen once without an address.
        for item in items[start : start + 1]:
            if item.get("status") == "provisioning":
                self._boot(item)
        return 200, {"data": page, "next_cursor": str(start + 1) if start + 1 < len(items) else None}

    def _add_key(self, given):
        key = given | {"id": f"k-{next(self._ids)}"}
        return self.keys.setdefault(key["id"], key)

    def _create(self, given):
        instance = given | {"id": f"i-{next(self._ids)}", "status": "provisioning"}
        if given["region"] in self.fails_after_accepting:
            instance |= {"status": "error", "status_reason": "out_of_stock"}
        return self.instances.setdefault(instance["id"], instance)

    def _boot(self, instance):
        if self._boots:
            node = self._node(instance["id"])
            node.folder.mkdir(parents=True, exist_ok=True)
            node.boot()
            (node.folder / "authorized_key").write_text(self.keys[instance["ssh_key_id"]]["public_key"])
        addresses = {"private_ip": "127.0.0.1", "public_ip": "127.0.0.1"}
        instance |= addresses | {"status": "active", "ssh_port": int(instance["id"].removeprefix("i-"))}
