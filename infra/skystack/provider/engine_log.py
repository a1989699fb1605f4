"""A reporter that speaks through the engine, so plain `pulumi` shows what skystack would."""

import codecs

from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from skystack.engine import events
from skystack.system.reporting import Reporter

# The engine takes messages of at most 4 MiB, and a line may never end.
LONGEST_LINE = 1 << 16


class EngineLog(Reporter):
    def __init__(self, engine: engine_pb2_grpc.EngineStub, urn: str) -> None:
        self._engine, self._urn = engine, urn
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""

    def step(self, text: str) -> None:
        self._log(engine_pb2.INFO, events.STEP + text, is_passing=True)

    def note(self, text: str) -> None:
        self._log(engine_pb2.INFO, events.NOTE + text)

    def warn(self, text: str) -> None:
        self._log(engine_pb2.WARNING, text)

    def output(self, data: bytes) -> None:
        whole, newline, self._partial = (self._partial + self._decoder.decode(data)).rpartition("\n")
        if newline:
            self._show(whole)
        if len(self._partial) > LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        if self._partial:
            self._show(self._partial)
            self._partial = ""

    def _show(self, text: str) -> None:
        self._log(engine_pb2.INFO, "\n".join(events.OUTPUT + line for line in text.split("\n")))

    def _log(self, severity: engine_pb2.LogSeverity.ValueType, text: str, is_passing: bool = False) -> None:
        message = events.escape(text)
        self._engine.Log(engine_pb2.LogRequest(severity=severity, message=message, urn=self._urn, ephemeral=is_passing))
