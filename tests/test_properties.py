"""Generated input: the hash is equal exactly when it should be, and no file crashes its reader."""

import json
import os
from contextlib import suppress
from pathlib import Path

import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import skystack
from skystack.catalog import source
from skystack.compiler import compile as compiler
from skystack.compiler.project import Project
from skystack.compiler.spec import Source
from skystack.errors import InputError
from skystack.task import mounts, reader, resources
from skystack.task.model import task_to_json
from support.catalogs import OFFERS

# The same examples on every run, unless more are asked for.
EXAMPLES = int(os.environ.get("EXAMPLES", 0))
generated = settings(
    max_examples=EXAMPLES or 150,
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

TEXT = st.text("ab=: \n'é", min_size=1, max_size=3).filter(str.strip)
HASHED = {
    "setup": TEXT,
    "envs": st.dictionaries(st.sampled_from(["A", "B", "AB"]), TEXT, max_size=2),
    "labels": st.dictionaries(st.sampled_from(["a", "b"]), TEXT, max_size=2),
    "ports": st.frozensets(st.sampled_from([80, 81, 90])),
    "num_nodes": st.integers(1, 2),
    "ttl": st.sampled_from([60, 120]),
    "files": st.dictionaries(st.sampled_from(["f", "g", "d/f"]), st.tuples(TEXT, st.booleans()), max_size=2),
    "link": st.sampled_from([None, "f", "g"]),
    "disk_size": st.sampled_from([10, 20]),
    "destination": st.sampled_from(["~/a", "~/b"]),
}
UNHASHED = st.fixed_dictionaries(
    {"run": TEXT, "name": st.sampled_from(["m", "n"]), "autostop": st.integers(1, 3), "is_reversed": st.booleans()}
)


def config_hash(folder, matters, rest):
    """Each call has a checkout, file times and a key order of its own."""
    (folder / "data").mkdir(parents=True)
    for name, (text, is_program) in matters["files"].items():
        (folder / "data" / name).parent.mkdir(exist_ok=True)
        (folder / "data" / name).write_text(text)
        (folder / "data" / name).chmod(0o755 if is_program else 0o600 if rest["is_reversed"] else 0o644)
    if matters["link"]:
        (folder / "data/link").symlink_to(matters["link"])
    (folder / "code").mkdir()
    (folder / "code/main").write_text(rest["run"])
    order = reversed if rest["is_reversed"] else list
    ttl = f"{matters['ttl'] // 60}h" if rest["is_reversed"] else matters["ttl"]
    wanted = {"infra": "local", "ports": [*order(sorted(matters["ports"]))], "ttl": ttl, "autostop": rest["autostop"]}
    wanted["disk_size"] = matters["disk_size"]
    task = {name: {**matters, **rest}[name] for name in ("setup", "num_nodes", "run", "name")}
    task |= {"envs": dict(order(matters["envs"].items())), "file_mounts": {matters["destination"]: "data"}}
    task |= {"workdir": "code", "secrets": {"TOKEN": rest["run"]}}
    task |= {"resources": wanted | {"labels": dict(order(matters["labels"].items()))}}
    (folder / "t.yaml").write_text(yaml.safe_dump(dict(order(task.items())), sort_keys=False))
    return compiler.compile_source(Project(folder), "dev", Source(task="t.yaml"), None).spec.hashes.config


@generated
@given(first=st.fixed_dictionaries(HASHED), rest=st.tuples(UNHASHED, UNHASHED), data=st.data())
def test_the_config_hash_is_equal_exactly_when_all_that_matters_is(first, rest, data):
    field = data.draw(st.sampled_from([None, *HASHED]))
    second = first | ({field: data.draw(HASHED[field])} if field else {})
    one, other = (
        config_hash(Path(os.urandom(8).hex()).absolute(), *pair) for pair in zip((first, second), rest, strict=True)
    )
    assert (one == other) == (first == second)


KEYS = st.sampled_from([*reader.FIELDS, *resources.FIELDS, *mounts.STORAGE, "any_of", "ordered", "url", "/x", "A", ""])
WORDS = [
    "aws/us-east-1",
    "k8s/a/b",
    "L4:0.5",
    "80GB+:2",
    "4+",
    "1e400",
    "s3://",
    "gs://b/p",
    "docker:",
    "$A",
    "1-2",
    "~",
    ":",
]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.sampled_from(WORDS)
VALUES = st.recursive(
    SCALARS, lambda one: st.lists(one, max_size=2) | st.dictionaries(KEYS, one, max_size=2), max_leaves=4
)
TASKS = st.one_of(
    st.dictionaries(st.sampled_from(reader.FIELDS), VALUES, max_size=2),
    st.fixed_dictionaries({"resources": st.dictionaries(st.sampled_from(resources.FIELDS), VALUES, max_size=2)}),
    st.fixed_dictionaries({"file_mounts": st.dictionaries(st.text(max_size=4), VALUES, max_size=2)}),
    st.builds(
        lambda one: {"file_mounts": {"/x": one}},
        st.dictionaries(st.sampled_from([*mounts.STORAGE]), VALUES, max_size=3),
    ),
)


@st.composite
def damaged(draw, texts):
    data = draw(texts).encode()
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        piece = draw(st.binary(max_size=3) | st.sampled_from([b"&a ", b"*a", b"<<: ", b"\t", b'"', b",", b"nan", b"-"]))
        data = data[:at] + piece + data[at + draw(st.integers(0, 6)) :]
    return data


@generated
@given(content=damaged(st.lists(TASKS, min_size=1, max_size=2).map(yaml.safe_dump_all)))
def test_any_task_file_is_read_or_refused_by_its_name(content):
    Path("t.yaml").write_bytes(content)
    (result,) = skystack.validate("t.yaml")
    assert result.valid or result.error.startswith("t.yaml")
    json.dumps([task_to_json(task) for task in result.tasks], allow_nan=False)


@generated
@given(content=damaged(st.just(OFFERS)))
def test_any_catalog_is_refused_or_gives_offers_with_sound_prices(monkeypatch, content):
    Path("c.csv").unlink(missing_ok=True)
    Path("c.csv").write_bytes(content)
    monkeypatch.setenv("SKYSTACK_CATALOG", "c.csv")
    source._read.cache_clear()
    with suppress(InputError):
        prices = [offer.price for offer in skystack.offers(overrides={"infra": "aws"})]
        assert prices == sorted(prices)
        assert 0 <= prices[0] <= prices[-1] < float("inf")
