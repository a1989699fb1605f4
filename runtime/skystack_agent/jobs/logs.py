"""Writes, prefixes and tails a job's log. A full disk never holds the job up, and the log says where it lacks lines."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from skystack_agent import reserve
from skystack_agent.multinode.peers import node_name
from skystack_agent.wire import CHUNK

# The bytes that stay allocated beyond the log's end. When the disk fills, half of them are kept for the last lines.
ROOM = reserve.FILE_SIZE
# The most output that waits in memory for space on the disk.
MAX_HELD = 4 << 20
HOLDING = b"skystack: the node's disk is full, so output is held back until there is space or the job ends\n"
LOST = "skystack: {lines} lines ({size} bytes) were lost here, because the node's disk was full\n"


class JobLog:
    def __init__(self, descriptor: int) -> None:
        """`descriptor` is the log, open for appending."""
        self._file = descriptor
        self._allocated = os.fstat(descriptor).st_blocks * 512
        self._held = bytearray()
        self._lost_lines = self._lost_bytes = 0
        self._is_holding, self._is_in_line = False, False

    def write(self, data: bytes = b"") -> None:
        """Appends to the log. Without data, it only tries again to write what is held back."""
        self._held += data
        if not self._held:
            return
        if self._extend():
            self._write_held()
        elif not self._is_holding:
            # A short job, such as one that looks for what to delete, need never notice.
            fitting = max(self._room() - ROOM // 2, 0)
            self._pass_on(fitting if fitting >= len(self._held) else self._held.rfind(b"\n", 0, fitting) + 1)
        if self._held and not self._is_holding:
            self._say(HOLDING)
        self._is_holding = bool(self._held)
        if len(self._held) > MAX_HELD:
            self._keep_last(MAX_HELD // 2)

    def flush(self) -> None:
        """Writes the end of what is held back into the room that was kept for it."""
        self.write()
        if self._held:
            # Half, since what the job left running may have last lines too.
            self._keep_last(max(self._room(), 0) // 2)
            self._write_held()

    def close(self) -> None:
        """Flushes, and gives the room back."""
        self.flush()
        with suppress(OSError):
            os.ftruncate(self._file, os.fstat(self._file).st_size)

    def _room(self) -> int:
        return self._allocated - os.fstat(self._file).st_size

    def _extend(self) -> bool:
        """Makes room for what is held and beyond it. False if the disk is full."""
        if self._room() >= len(self._held) + ROOM:
            return True
        size = os.fstat(self._file).st_size
        # A long log grows in longer steps, which keeps it in few pieces on the disk.
        length = len(self._held) + ROOM + min(size, 1 << 20)
        try:
            reserve.allocate(self._file, size, length)
        except OSError:
            return False
        self._allocated = size + length
        return True

    def _keep_last(self, size: int) -> None:
        if (cut := len(self._held) - size) > 0:
            cut = self._held.find(b"\n", cut - 1, len(self._held) - 1) + 1 or cut
            self._lost_lines += self._held.count(b"\n", 0, cut)
            self._lost_bytes += cut
            del self._held[:cut]

    def _write_held(self) -> None:
        if self._lost_bytes and not self._say(LOST.format(lines=self._lost_lines, size=self._lost_bytes).encode()):
            return
        self._lost_lines = self._lost_bytes = 0
        self._pass_on(len(self._held))

    def _pass_on(self, size: int) -> None:
        del self._held[: self._append(bytes(self._held[:size]))]

    def _say(self, line: bytes) -> bool:
        line = b"\n" + line if self._is_in_line else line
        return self._append(line) == len(line)

    def _append(self, data: bytes) -> int:
        """Returns how much was written. Where a file system cannot allocate in advance, any write may fail."""
        written = 0
        with suppress(OSError):
            while written < len(data):
                written += os.write(self._file, data[written:])
        if written:
            self._is_in_line = data[written - 1 : written] != b"\n"
        return written


# A progress bar ends its lines with a carriage return alone.
LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r+)")
MAX_LINE = 1 << 16


class Prefixer:
    def __init__(self, node_rank: int, rank: int) -> None:
        self._prefix = f"({node_name(node_rank)}, rank={rank}) ".encode()
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Returns the lines that are now complete, each with the node's name and rank before it."""
        data = self._held + data
        # A last carriage return may be the first half of a line's end.
        end = max(data.rfind(b"\n"), data.rstrip(b"\r").rfind(b"\r")) + 1
        lines, self._held = LINE.findall(data, 0, end), data[end:]
        whole = b"".join(self._prefix + line if line.strip(b"\r") else line for line in lines)
        return whole + (self.flush() if len(self._held) > MAX_LINE else b"")

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._prefix + held + b"\n" if held else b""


def start_of_tail(path: str, lines: int) -> int:
    with open(path, "rb") as log:
        size = log.seek(0, os.SEEK_END)
        if not lines:
            return size
        # The last byte belongs to the last line, whether or not it is a newline.
        end = size - 1
        while end > 0:
            start = log.seek(max(end - CHUNK, 0))
            block = log.read(end - start)
            if block.count(b"\n") >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines -= block.count(b"\n")
            end = start
        return 0
