"""An error of skystack's plugin, as the client sees it once it has passed through the engine."""

import json

from skystack.engine import events
from skystack.errors import EngineError
from skystack.system.reporting import SILENT


def through_engine(error):
    reader = events.EventReader(SILENT, 60)
    message = f"{error}{events.code_line(error)}\n"
    reader.read(json.dumps({"diagnosticEvent": {"severity": "error", "message": message}}).encode())
    failure = EngineError(reader.failure())
    failure.__cause__ = reader.cause
    return failure
