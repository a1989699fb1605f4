"""The supervisor's own records: one versioned JSON file each, so that removing one needs no room on the disk."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skystack.system import home

FORMAT = 1


def folder(kind: str) -> Path:
    """Returns the folder of one kind of record. It may not exist."""
    return home.location() / "supervisor" / kind


def write(kind: str, name: str, fields: Mapping[str, Any]) -> None:
    home.write_atomically(home.folder("supervisor", kind) / f"{name}.json", json.dumps({"version": FORMAT, **fields}))


def remove(kind: str, name: str) -> None:
    (folder(kind) / f"{name}.json").unlink(missing_ok=True)


def read_all(kind: str) -> list[dict[str, Any]]:
    """Returns the records of one kind. Those in a newer format are left for a newer supervisor."""
    found = []
    for path in sorted(folder(kind).glob("*.json")):
        try:
            fields = json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValueError:
            # A power cut can leave an empty file.
            path.unlink(missing_ok=True)
            continue
        if fields.pop("version") <= FORMAT:
            found.append(fields)
    return found
