"""Passes on what one of several threads reports, in whole lines under its cluster's name."""

import threading

from skystack.system.reporting import Reporter

# A progress bar may never end its line.
LONGEST_LINE = 1 << 16


class Relay(Reporter):
    def __init__(self, name: str, reporter: Reporter, turn: threading.Lock, interrupted: threading.Event) -> None:
        self._lead, self._reporter, self._turn, self._interrupted = f"{name}: ", reporter, turn, interrupted
        self._rest = b""

    def check(self) -> None:
        """Raises in this thread what the main one has got."""
        if self._interrupted.is_set():
            raise KeyboardInterrupt

    def step(self, text: str) -> None:
        self.check()
        with self._turn:
            self._reporter.step(self._lead + text)

    def note(self, text: str) -> None:
        with self._turn:
            self._reporter.note(self._lead + text)

    def warn(self, text: str) -> None:
        with self._turn:
            self._reporter.warn(self._lead + text)

    def output(self, data: bytes) -> None:
        self.check()
        *lines, self._rest = (self._rest + data).split(b"\n")
        self._write(lines)
        if len(self._rest) > LONGEST_LINE:
            self.flush()

    def flush(self) -> None:
        lines, self._rest = [self._rest] * bool(self._rest), b""
        self._write(lines)

    def _write(self, lines: list[bytes]) -> None:
        if lines:
            with self._turn:
                self._reporter.output(b"".join(self._lead.encode() + line + b"\n" for line in lines))
