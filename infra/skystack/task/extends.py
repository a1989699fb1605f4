"""`extends`, which lays a task over the one in another file."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

from skystack.errors import InputError
from skystack.task import input_files
from skystack.task.document import Value, parse
from skystack.task.resources import PLACEMENT, split_infra

KEY = "extends"
MAX_BASES = 16
# Returns the text of a base. Its path is relative to the current directory, or starts with / or ~.
ReadBase = Callable[[str], str]
# The keys of `resources` that give way, in a base, to each key of a task.
REPLACES = {
    "infra": PLACEMENT,
    "cloud": ("region", "zone"),
    "region": ("zone",),
    "accelerators": ("accelerators", "gpus"),
    "gpus": ("accelerators", "gpus"),
    "image_id": ("image_id",),
    "any_of": ("ordered",),
    "ordered": ("any_of",),
}


def read_base(path: str) -> str:
    return input_files.read(Path(os.path.expanduser(path)))


def resolve(document: Value, file: str, read: ReadBase = read_base) -> Value:
    """Returns the task with the fields of its bases. Each value still knows its own file and line."""
    *above, merged = document, *(base for _, _, base in _bases(document, file, read))
    for task in reversed(above):
        merged = _task_over(task, merged)
    return _without(merged, [KEY])


def base_files(text: str, file: str) -> dict[str, str]:
    """Returns the text of every file that a task file extends, directly or not, by path."""
    return {path: found for task in parse(text, file) for path, found, _ in _bases(task, file, read_base)}


def named_base(document: Value, file: str) -> str | None:
    """Returns the path of the file that a task extends directly."""
    named = document.entries().get(KEY) if document.is_map else None
    if named is None or named.is_null:
        return None
    typed = named.text().strip() or named.fail("is empty. Name a task file.")
    return os.path.normpath(typed if typed.startswith("~") else os.path.join(os.path.dirname(file), typed))


def _bases(document: Value, file: str, read: ReadBase) -> Iterator[tuple[str, str, Value]]:
    """Yields the path, text and task of each base, the nearest first."""
    chain = [os.path.normpath(file)]
    while path := named_base(document, chain[-1]):
        named = document.entries()[KEY]
        if path in chain:
            named.fail(f"goes in a circle: {' -> '.join([*chain, path])}.")
        if len(chain) > MAX_BASES:
            named.fail(f"a task has at most {MAX_BASES} bases.")
        try:
            text = read(path)
        except InputError as error:
            named.fail(f"{error} A base's path starts in the folder of the file that names it.")
        documents = parse(text, path)
        if len(documents) != 1 or not documents[0].is_map:
            named.fail(f"{path} must hold one task, which is a map with fields such as resources, setup and run.")
        document = documents[0]
        chain.append(path)
        yield path, text, document


def _task_over(task: Value, base: Value) -> Value:
    own, below = task.entries(), dict(base.entries())
    if _are_maps("resources", task, base):
        below["resources"] = _giving_way(below["resources"], own["resources"].entries())
    # Half of one bucket and half of another is no mount.
    if _are_maps("file_mounts", task, base):
        below["file_mounts"] = _without(below["file_mounts"], own["file_mounts"].entries())
    return _without_removed(task.over(replace(task, content=below)))


def _are_maps(key: str, *tasks: Value) -> bool:
    return all(key in task.entries() and task.entries()[key].is_map for task in tasks)


def _giving_way(resources: Value, own: dict[str, Value]) -> Value:
    """Returns a base's resources without what would clash with the task's `own`, or win over it."""
    entries = dict(resources.entries())
    if own.keys() & PLACEMENT and (infra := entries.pop("infra", None)) and not infra.is_null:
        entries |= split_infra(infra)
    for key in "any_of", "ordered":
        if key in entries and entries[key].is_list:
            # An alternative's fields win over those beside the list, so it loses the ones that the task gives.
            kept = [_giving_way(one, own) if one.is_map else one for one in entries[key].items()]
            kept = [_without(one, own.keys() - {"labels"}) if one.is_map else one for one in kept]
            entries[key] = replace(entries[key], content=kept)
    repeated = {key for key in own.keys() & entries.keys() & {*PLACEMENT} if own[key].content == entries[key].content}
    replaced = {other for key in own.keys() - repeated for other in REPLACES.get(key, ())}
    return _without(replace(resources, content=entries), replaced)


def _without_removed(value: Value) -> Value:
    """Drops the mounts and labels without a value. Elsewhere the reader takes such a key for one that is not there."""
    entries = dict(value.entries())
    for key, entry in entries.items():
        if entry.is_map and key == "resources":
            entries[key] = _without_removed(entry)
        elif entry.is_map and key in ("file_mounts", "labels", "volumes"):
            entries[key] = _without(entry, [name for name, one in entry.entries().items() if one.is_null])
    return replace(value, content=entries)


def _without(value: Value, keys: Collection[str]) -> Value:
    return replace(value, content={key: entry for key, entry in value.entries().items() if key not in keys})
