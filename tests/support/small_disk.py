"""A file system that a test can really fill: a small tmpfs, in a mount namespace that needs no root."""

import ctypes
import multiprocessing
import os
import traceback
from contextlib import suppress

import pytest

from skystack_agent import processes
from skystack_agent.host import mount_namespace

# For `pytestmark`. Where only root may have a namespace, the tests belong to the rig.
MARKS = [] if mount_namespace.is_possible() else [pytest.mark.rig]


def on_small_disk(folder, work, *, megabytes=30, inodes=2000):
    """Returns `work()`, called in a forked process in which `folder` is such a disk. So it is for all that it starts.

    The result is pickled. The disk goes with the last of those processes, so `work` ends what it has started.
    """
    context = multiprocessing.get_context("fork")
    outlet, inlet = context.Pipe(duplex=False)

    def child():
        try:
            processes.end_with_parent()
            mount_namespace._unshare()
            options = f"size={megabytes}m,nr_inodes={inodes}".encode()
            mount_namespace._call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(0), options)
            inlet.send((work(), None))
        except BaseException:
            inlet.send((None, traceback.format_exc()))

    os.makedirs(folder, exist_ok=True)
    process = context.Process(target=child)
    process.start()
    inlet.close()
    try:
        result, failure = outlet.recv()
    finally:
        outlet.close()
        process.kill()
        process.join()
    assert not failure, failure
    return result


def fill(path):
    """Appends to a file until its disk has no block left."""
    with suppress(OSError), open(path, "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
