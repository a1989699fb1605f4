from dataclasses import replace

import pytest

from skystack.clouds import cluster_tags
from skystack.clouds.model import ClusterRef, Placement

PLACE = Placement("us-east-1", None)
CLUSTER = ClusterRef("dev", "0a1b", "aws", "1", (PLACE,), (), "jo", 1_700_000_000, 1_700_003_600)
STORED = {
    "skystack-id": "0a1b",
    "skystack-cluster": "dev",
    "skystack-owner": "jo",
    "skystack-created": "1700000000",
    "skystack-deadline": "1700003600",
}


def read(tags):
    return cluster_tags.read(tags, "aws", "1", PLACE)


@pytest.mark.parametrize(("deadline", "text"), [(1_700_003_600, "1700003600"), (None, "never")])
def test_marks_keep_their_stored_form(deadline, text):
    cluster, tags = replace(CLUSTER, deadline=deadline), STORED | {cluster_tags.DEADLINE: text}
    assert (cluster_tags.of(cluster), read(tags | {"team": "a"})) == (tags, cluster)


@pytest.mark.parametrize("key", STORED)
def test_marks_that_are_not_whole_are_no_cluster(key):
    assert read(STORED | {key: ""}) is None
    assert read({name: value for name, value in STORED.items() if name != key}) is None


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (cluster_tags.ID, "0a*"),
        (cluster_tags.CREATED, "yesterday"),
        (cluster_tags.CREATED, "²"),
        (cluster_tags.DEADLINE, "0"),
        (cluster_tags.DEADLINE, "2026-01-01"),
        (cluster_tags.DEADLINE, "1699999999"),
        (cluster_tags.DEADLINE, "1700003600000"),
    ],
)
def test_a_mark_that_skystack_would_not_write_is_no_cluster(key, text):
    assert read(STORED | {key: text}) is None
