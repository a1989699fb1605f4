"""`--config KEY=VALUE` and `--config FILE`, which override the config file for one command."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from skystack.errors import InputError
from skystack.task.document import Value, parse
from skystack.task.input_files import read_text

FLAG = "--config"
KEY = re.compile(r"[^.=\s]+(\.[^.=\s]+)*")


def encode(words: Sequence[str], below: str | None = None) -> str:
    """Returns JSON with each flag's origin, key and YAML text, after those in `below`. A file is read here, once."""
    layers = json.loads(below or "[]")
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or os.path.isfile(word):
            layers.append([word, "", read_text(Path(word))])
        elif word != word.encode(errors="replace").decode():
            raise InputError(f"{FLAG}: is not valid UTF-8.")
        elif KEY.fullmatch(key):
            layers.append([FLAG, key, text])
        else:
            raise InputError(f"{FLAG}: expected a file, or KEY=VALUE such as aws.vpc_name=research.")
    return json.dumps(layers)


def apply(base: Mapping[str, Value], flags: str) -> dict[str, Value]:
    """Overrides `base` with the flags. Maps are merged by key, other values are replaced, and an empty one removes."""
    merged = Value(dict(base), FLAG)
    for layer in _layers(flags):
        merged = _merged(merged, layer)
    return merged.entries()


@lru_cache(maxsize=1)
def _layers(flags: str) -> list[Value]:
    layers = [_layer(*words) for words in json.loads(flags)]
    for layer in layers:
        if "policy" in layer.entries():
            layer.entries()["policy"].fail(f"cannot be set with {FLAG}. The policy is the config file's alone.")
    return layers


def _layer(origin: str, key: str, text: str) -> Value:
    documents = parse(text, origin)
    if len(documents) > 1:
        documents[1].fail("expected one document.")
    if not key:
        return documents[0] if documents else Value({}, origin)
    value = _with_path(documents[0] if documents else Value(None, FLAG), key)
    while key:
        key, _, last = key.rpartition(".")
        value = Value({last: value}, FLAG, key)
    return value


def _with_path(value: Value, path: str) -> Value:
    """Returns the value with the flag and the whole key as its location, so that an error names them."""
    content = value.content
    if isinstance(content, dict):
        content = {key: _with_path(entry, f"{path}.{key}") for key, entry in content.items()}
    elif isinstance(content, list):
        content = [_with_path(item, f"{path}[{number}]") for number, item in enumerate(content)]
    return replace(value, content=content, origin=FLAG, path=path)


def _merged(below: Value | None, above: Value) -> Value:
    if not (below and below.is_map and above.is_map):
        return above
    changed = {key: _merged(below.entries().get(key), value) for key, value in above.entries().items()}
    return replace(below, content=below.entries() | changed)
