"""A backend in Cloud Storage, against an emulator that we did not write."""

import socket

import pytest

import support.rig  # noqa: F401
from skystack.clouds import registry
from skystack.clouds.features import Storage
from skystack.engine import backend_files


@pytest.fixture
def emulator(monkeypatch):
    from gcp_storage_emulator.server import create_server

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="state")
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{port}")
    yield
    server.stop()


@pytest.mark.usefixtures("emulator")
def test_a_bucket_holds_files_below_its_address():
    store, whole = (
        registry.load("gcp").feature(Storage).state_files(url) for url in ("gs://state/team/ml", "gs://state")
    )
    name = ".pulumi/stacks/skystack/a b.json"
    assert (store.read(name), backend_files.stack_versions(store)) == (None, {})
    store.write(name, b"one")
    store.write(".pulumi/stacks/skystack/deeper/c.json", b"{}")
    first = backend_files.stack_versions(store)
    store.write(name, b"two\xff")
    assert (list(first), first != backend_files.stack_versions(store)) == (["a b"], True)
    assert whole.read(f"team/ml/{name}") == b"two\xff"
    store.delete(name)
    store.delete(name)
    assert store.read(name) is None
