"""What a node asks the client for: the content of files during a sync, and pip."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache

from skystack.errors import SkystackError
from skystack.files.digests import Stamp, stamp
from skystack_agent.wire import BATCH, Wire


def send_files(wire: Wire, root: str, names: Iterable[str], elsewhere: Mapping[str, str]) -> list[tuple[Stamp, str]]:
    """Sends the files, and returns each one's stamp and digest. Small files share a message; a large one takes several.

    Each part of a message has a size. A file's last one also has its time of modification and its digest.
    """
    parts: list[tuple[int] | tuple[int, int, str]] = []
    pieces, held, sent = [], 0, []
    for name in names:
        path = elsewhere.get(name) or (f"{root}/{name}" if name else root)
        try:
            file = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise SkystackError(f"{path}: cannot be read: {error.strerror}.") from error
        try:
            info, digest = os.fstat(file), hashlib.sha256()
            left, is_last = info.st_size, False
            while not is_last:
                # One byte more than is expected shows the end without another read.
                asked = min(left + 1, BATCH) if left >= 0 else BATCH
                data = os.read(file, asked)
                left -= len(data)
                is_last = not data or (not left and len(data) < asked)
                digest.update(data)
                pieces.append(data)
                held += len(data) + 100
                if is_last:
                    sent.append((stamp(info), digest.hexdigest()))
                parts.append((len(data), info.st_mtime_ns, sent[-1][1]) if is_last else (len(data),))
                if held >= BATCH:
                    wire.send({"parts": parts}, b"".join(pieces))
                    parts, pieces, held = [], [], 0
        finally:
            os.close(file)
    if parts:
        wire.send({"parts": parts}, b"".join(pieces))
    return sent


@cache
def pip_archive(python: tuple[int, ...]) -> bytes:
    """Returns this machine's pip as a zip, so that the node needs no network. Empty if that Python cannot run it."""
    import zipfile
    from importlib import metadata

    try:
        pip = metadata.distribution("pip")
    except metadata.PackageNotFoundError:
        return b""
    oldest = re.search(r">=\s*(\d+)\.(\d+)", pip.metadata["Requires-Python"] or "")
    files = [file for file in pip.files or () if file.parts[0] != ".." and file.suffix not in (".pyc", ".exe")]
    if not files or (oldest and python < (int(oldest[1]), int(oldest[2]))):
        return b""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in files:
            if file.name == "RECORD":
                # Its lines for the commands hold paths of this machine, which an upgrade of pip would remove.
                archive.writestr(str(file), "".join(f"{name},,\n" for name in files))
            else:
                archive.writestr(str(file), file.read_binary())
    return buffer.getvalue()
