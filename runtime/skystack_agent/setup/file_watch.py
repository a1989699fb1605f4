"""Finds out which files of some folders are used while a script runs, by any process.

inotify sees static programs, sudo and containers too, and unlike ptrace it neither slows them nor breaks setuid.
"""

from __future__ import annotations

import os
import select
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress

IN_ATTRIB, IN_OPEN, IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE = 0x4, 0x20, 0x40, 0x80, 0x200
IN_Q_OVERFLOW, IN_ONLYDIR, IN_ISDIR = 0x4000, 0x1000000, 0x40000000
# A hard link to a file shows as a change of its attributes.
USES = IN_OPEN | IN_ATTRIB | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE
HEADER = struct.Struct("iIII")


class FileWatch:
    def __init__(self, folders: Iterable[str]) -> None:
        """Watches these folders, and not what lies deeper. The first must exist."""
        self.files: set[str] = set()
        self.folders: set[str] = set()
        # False if some use may have been missed: there is no inotify, or one of its limits was reached.
        self.is_complete = False
        self._watched: dict[int, str] = {}
        self._events = -1
        self._reader: threading.Thread | None = None
        with suppress(OSError, ImportError, AttributeError):
            self._watch(list(folders))

    def _watch(self, folders: list[str]) -> None:
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        self._events = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        for folder in folders:
            watch = libc.inotify_add_watch(self._events, os.fsencode(folder), USES | IN_ONLYDIR)
            if watch >= 0:
                self._watched[watch] = folder
            elif os.path.isdir(folder):
                return
        # Some file systems take a watch and never report.
        os.close(os.open(folders[0], os.O_RDONLY))
        self._read()
        self.is_complete = folders[0] in self.folders
        self.folders.clear()

    def start_reading(self) -> None:
        """Keeps the kernel's queue from filling up. It starts a thread, so call it after any fork."""
        if self.is_complete:
            self._stop = os.pipe()
            self._reader = threading.Thread(target=self._read_until_stopped, daemon=True)
            self._reader.start()

    def close(self) -> None:
        if self._reader:
            os.close(self._stop[1])
            self._reader.join()
            os.close(self._stop[0])
        if self._events >= 0:
            self._read()
            os.close(self._events)

    def _read_until_stopped(self) -> None:
        while self._stop[0] not in select.select([self._events, self._stop[0]], [], [])[0]:
            self._read()

    def _read(self) -> None:
        try:
            while True:
                self._take(os.read(self._events, 1 << 18))
        except BlockingIOError:
            pass

    def _take(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = HEADER.unpack_from(data, offset)
            offset += HEADER.size + length
            if mask & IN_Q_OVERFLOW:
                self.is_complete = False
            elif mask & USES and watch in self._watched:
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                path = f"{self._watched[watch]}/{name}" if name else self._watched[watch]
                (self.folders if mask & IN_ISDIR else self.files).add(path)
