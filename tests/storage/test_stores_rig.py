"""Each kind of store, from making a bucket to its deletion, with a real mount against an emulator."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import skystack
from skystack.clouds import buckets
from skystack.clouds.local.node import LocalNode
from skystack.clouds.local.transport import LocalTransport
from skystack.clusters import bucket_records
from skystack.remote.agent import Agent
from skystack.remote.jobs import Marker
from skystack.system.reporting import SILENT
from skystack.task.buckets import Address
from support.bucket_nodes import attach
from support.jobs import request
from support.s3 import give_rclone

KEY = "bm90LWEta2V5"


@pytest.fixture
def gcs(monkeypatch):
    from gcp_storage_emulator.handlers.buckets import insert
    from gcp_storage_emulator.server import HANDLERS, create_server

    def insert_whole(request, response, storage):
        """The emulator keeps a bucket's labels only when they come in a later change."""
        insert(request, response, storage)
        storage.buckets[request.data["name"]]["labels"] = request.data["labels"]

    for _, methods in HANDLERS:
        if methods.get("POST") is insert:
            monkeypatch.setitem(methods, "POST", insert_whole)

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True)
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{port}")
    yield
    server.stop()


@pytest.fixture
def azure(monkeypatch):
    program = Path(sys.prefix, "azurite/node_modules/.bin/azurite-blob")
    options = (
        "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --skipApiVersionCheck --disableTelemetry --silent"
    )
    settings = {**os.environ, "AZURITE_ACCOUNTS": f"team:{KEY}"}
    with subprocess.Popen([program, *options.split()], env=settings, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[1] for line in server.stdout if (found := re.search(r"listens on http://(\S+)", line)))
            for name, value in {"ACCOUNT": "team", "KEY": KEY, "DOMAIN": address, "PROTOCOL": "http"}.items():
                monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
            yield
        finally:
            server.kill()


@pytest.fixture
def r2(s3):
    folder = Path("~/.cloudflare").expanduser()
    folder.mkdir()
    lines = [f"{name.lower()} = {value}" for name, value in s3.keys.items()]
    (folder / "r2.credentials").write_text(
        "\n".join(["[r2]", *lines, f"endpoint_url = {s3.url}", "region = us-east-1"])
    )


@pytest.fixture
def agent(tmp_path):
    give_rclone(tmp_path / "inside/bin")
    machine = LocalNode(tmp_path / f"node-{os.urandom(6).hex()}")
    machine.folder.mkdir()
    machine.boot()
    with Agent(LocalTransport(machine), machine.id, SILENT) as agent:
        yield agent
    machine.destroy()


def run(agent, script):
    pieces, job_id = [], agent.submit(request(script), Marker("m", "r", "p", True))
    job = agent.logs(job_id, lambda data, _: pieces.append(data), 0, None, True)
    assert job.status == "SUCCEEDED", pieces
    return b"".join(pieces).decode()


@pytest.mark.parametrize(
    ("store", "url"),
    [
        pytest.param("gcs", "gs://kept", marks=pytest.mark.cloud("gcp")),
        ("azure", "https://team.blob.core.windows.net/kept"),
        ("r2", "r2://kept"),
    ],
)
def test_a_store_makes_fills_mounts_lists_and_deletes_buckets(store, url, agent, request):
    request.getfixturevalue(store)
    Path("set/deep").mkdir(parents=True)
    Path("set/deep/a").write_text("uploaded")
    Path("notes").write_text("notes")
    scratch = {"name": "scratch", "source": ["set", "notes"], "persistent": False}
    cluster = attach(agent, {"~/out": {"name": "kept", "store": store, "mode": "MOUNT_CACHED"}, "~/in": scratch})
    assert run(agent, "ls -A ~/in; mkdir ~/out/run; cat ~/in/set/deep/a ~/in/notes > ~/out/run/all") == "notes\nset\n"
    attach(agent, {"~/folder": url, "~/file": f"{url}/run/all"})
    assert run(agent, "cat ~/folder/run/all ~/file; ls -A ~/folder") == "uploadednotes" * 2 + "run\n"

    listed = [(one.url, one.owner, one.cluster) for one in skystack.storage_ls().buckets]
    assert listed == [(url, "ann", None), (url.replace("kept", "scratch"), "ann", "dev")]
    (temporary,) = bucket_records.leftovers(cluster)
    bucket_records.delete(temporary)
    assert bucket_records.leftovers(cluster) == []
    assert skystack.storage_delete("*") == []
    skystack.storage_delete(url)
    left = buckets.store(store)
    assert (left.listing(), left.exists(left.completed(Address(store, "kept")))) == ({}, False)
