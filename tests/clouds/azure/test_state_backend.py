"""skystack finds the files of an azblob:// backend where Pulumi puts them."""

import json

import pytest

from skystack.engine import backend_files
from skystack.engine.backend import Backend
from skystack.errors import CloudError
from support.blobs import Blobs

pytestmark = pytest.mark.engine


def test_a_stack_that_pulumi_keeps_in_a_container_is_listed_and_read(user, monkeypatch):
    with Blobs() as server:
        url = f"azblob://state/ml{server.query}"
        user.write("Pulumi.yaml", "name: skystack\nruntime: python\n")
        settings = {**server.variables, "PULUMI_BACKEND_URL": url, "PULUMI_CONFIG_PASSPHRASE": "x"}
        user.run("pulumi", "stack", "init", "dev", "--non-interactive", env=settings)
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)

        store, file = backend_files.for_backend(Backend(url)), ".pulumi/stacks/skystack/dev.json"
        before = backend_files.stack_versions(store)
        assert (list(before), json.loads(store.read(file))["version"], store.listing(".pulumi/stacks")) == (
            ["dev"],
            3,
            {},
        )
        store.write(file, b"{}")
        assert backend_files.stack_versions(store) != before
        for _ in range(2):
            store.delete(file)
        assert (store.read(file), backend_files.stack_versions(store)) == (None, {})
        with pytest.raises(CloudError, match="in the container misspelt"):
            backend_files.for_backend(Backend(f"azblob://misspelt{server.query}")).read(file)
