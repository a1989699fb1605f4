"""`extends` lays a task over another file's."""

import re
from pathlib import Path

import pytest

import skystack
from skystack.errors import InputError
from skystack.task import input_files, reader


def read(task, base):
    Path("tasks").mkdir(exist_ok=True)
    Path("base.yaml").write_text(base)
    Path("tasks/t.yaml").write_text(f"extends: ../base.yaml\n{task}")
    return reader.read_file(Path("tasks/t.yaml"))[0]


def whole(text):
    return reader.read_pipeline(text, "whole.yaml").tasks[0]


@pytest.mark.parametrize(
    ("base", "task", "same"),
    [
        ("{run: a, setup: s, envs: {A: 1, B: 2}}", "run: b\nenvs: {B: 3}", "{run: b, setup: s, envs: {A: 1, B: 3}}"),
        ("{setup: s, envs: {A: 1}}", "setup:\nenvs: {A: null}", "envs: {A: null}"),
        ("{envs: {D: a}, workdir: $D}", "envs: {D: b}", "{envs: {D: b}, workdir: b}"),
        ("workdir: {url: /r, ref: a}", "workdir: {ref: b}", "workdir: {url: /r, ref: b}"),
        (
            "file_mounts: {/a: a, /b: {name: b, mode: COPY}, /c: c}",
            "file_mounts: {/a: null, /b: {source: 's3://b'}}",
            "file_mounts: {/b: {source: 's3://b'}, /c: c}",
        ),
    ],
)
def test_maps_are_merged_and_an_empty_value_removes(base, task, same):
    assert read(task, base) == whole(same)


@pytest.mark.parametrize(
    ("base", "task", "same"),
    [
        ("cpus: 2, ttl: 1h, ports: [1, 2]", "ttl: null, ports: [3]", "cpus: 2, ports: [3]"),
        ("labels: {a: 1, b: 2}", "labels: {a: null, c: 3}", "labels: {b: 2, c: 3}"),
        ("accelerators: {L4: 1}", "accelerators: {A100: 8}", "accelerators: A100:8"),
        ("gpus: L4", "accelerators: A100", "accelerators: A100"),
        ("infra: aws/us-east-1/us-east-1a", "region: eu-west-1", "infra: aws/eu-west-1"),
        ("infra: aws/us-east-1", "cloud: aws", "infra: aws/us-east-1"),
        ("cloud: aws, region: us-east-1", "infra: gcp", "infra: gcp"),
        ("any_of: [{cpus: 2}]", "ordered: [{cpus: 4}]", "ordered: [{cpus: 4}]"),
        (
            "any_of: [{gpus: L4, infra: aws}, {gpus: T4, infra: gcp}]",
            "accelerators: H100",
            "accelerators: H100, any_of: [{infra: aws}, {infra: gcp}]",
        ),
    ],
)
def test_a_tasks_resources_win_however_the_base_spells_its_own(base, task, same):
    assert read(f"resources: {{{task}}}", f"resources: {{{base}}}") == whole(f"resources: {{{same}}}")


@pytest.mark.parametrize(
    ("base", "task", "message"),
    [
        ("run: a\nresources:\n  cpus: x", "resources: {memory: 2}", "base.yaml:3: resources.cpus: "),
        ("resources: {cpus: 2}", "resources:\n  memry: 2", "tasks/t.yaml:3: resources.memry: unknown field."),
        ("run: a\nextends: tasks/t.yaml", "", "base.yaml:2: extends: goes in a circle: tasks/t.yaml -> base.yaml -> "),
        ("extends: gone.yaml", "", "base.yaml:1: extends: gone.yaml: cannot be read"),
        ("extends: [a, b]", "", "base.yaml:1: extends: expected text, found a list."),
        ("run: a\n---\nrun: b", "", "tasks/t.yaml:1: extends: base.yaml must hold one task"),
        ("run: [", "", "base.yaml:2: not valid YAML"),
    ],
)
def test_an_error_names_the_file_that_has_it(base, task, message):
    with pytest.raises(InputError, match="^" + re.escape(message)):
        read(task, base)


def test_an_unsupported_setting_is_named_in_its_own_file():
    read("config:\n  gcp:\n    enable_gvnic: true", "config: {gcp: {vpc_name: a}}")
    (found,) = skystack.validate("tasks/t.yaml")
    assert found.unsupported == ("tasks/t.yaml:4: config.gcp.enable_gvnic: is not supported.",)


def test_a_request_sees_the_base_as_it_was():
    token = input_files.snapshot.set({})
    try:
        assert read("", "run: early").run == read("", "run: late").run == "early"
    finally:
        input_files.snapshot.reset(token)
