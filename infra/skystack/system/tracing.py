"""`--trace`: a timeline in Chrome's format, of the command and of the plugin that its engine starts."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skystack.errors import InputError

# Names a file to which every process adds a line for each span.
VARIABLE = "SKYSTACK_TRACE_SPANS"


@contextmanager
def span(kind: str, name: str) -> Iterator[None]:
    """Records how long the block takes. The name must hold no secret."""
    began = time.time()
    try:
        yield
    finally:
        record(kind, name, began)


def record(kind: str, name: str, began: float, lane: int | None = None) -> None:
    """Records a span that ends now. Spans that may overlap need different lanes."""
    if not (spans := os.environ.get(VARIABLE)):
        return
    event = {"ph": "X", "cat": kind, "name": name, "ts": round(began * 1e6), "dur": round((time.time() - began) * 1e6)}
    place = {"pid": os.getpid(), "tid": lane or threading.get_native_id(), "program": Path(sys.argv[0]).parent.name}
    # A process that outlives the command finds the file gone.
    with suppress(OSError), open(os.open(spans, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(json.dumps(event | place).encode() + b"\n")


@contextmanager
def written_to(path: Path, command: str) -> Iterator[None]:
    """Collects the spans of the block, from all processes, and writes them to `path`."""
    import tempfile

    try:
        result = path.open("w")
    except OSError as error:
        raise InputError(f"--trace: {path} cannot be written: {error.strerror}.") from None
    with result, tempfile.NamedTemporaryFile(prefix="skystack-trace-") as spans:
        os.environ[VARIABLE] = spans.name
        try:
            with span("command", command):
                yield
        finally:
            del os.environ[VARIABLE]
            events = [json.loads(line) for line in spans if line.endswith(b"\n")]
            programs = {event["pid"]: event.pop("program") for event in events} | {os.getpid(): "skystack"}
            names = [
                {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": n}} for pid, n in programs.items()
            ]
            json.dump({"traceEvents": names + events}, result)
