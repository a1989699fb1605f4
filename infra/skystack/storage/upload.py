"""Uploads a task's local `source` to its bucket. Nothing in the bucket is ever removed."""

import os
import subprocess
import tempfile
from dataclasses import asdict

from skystack.compiler.spec import Mount
from skystack.errors import SkystackError
from skystack.files.tree import Tree
from skystack.storage.resolve import ResolvedBucket
from skystack.system import home
from skystack.system.reporting import Reporter
from skystack_agent.buckets import rclone
from skystack_agent.errors import NEEDS_USER, AgentError
from skystack_agent.wire import FILE, LINK


def upload(found: ResolvedBucket, mount: Mount, tree: Tree, reporter: Reporter) -> None:
    """Uploads a mount's files, except those that the bucket has with the same checksum."""
    reporter.step(f"Uploading {mount.source} to {found.address}")
    root, folder = tree.root, mount.destination
    entries = [entry for entry in tree.entries if "/.git/" not in f"/{entry.name}/"]
    names = [entry.name for entry in entries if entry.kind == FILE]
    if skipped := [entry.name for entry in entries if entry.kind == LINK or not entry.name.isprintable()]:
        more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        reporter.warn(f"{skipped[0]!r}{more} in {mount.source} is not uploaded: a bucket takes no links or such names.")
    if not (way := found.store.caller_access(found.address)):
        raise SkystackError(
            f"{mount.source} cannot be uploaded: there are no credentials for {found.address}.", is_final=True
        )
    try:
        program = rclone.find(str(home.folder("bin")))
    except AgentError as error:
        raise SkystackError(f"{mount.source} cannot be uploaded: {error}.") from None
    with tempfile.TemporaryDirectory(dir=home.folder()) as scratch:
        target = f"{rclone.REMOTE}:{found.address.name}/"
        if names == [""]:
            words = ["copyto", str(root), target + (folder or os.path.basename(mount.source))]
        else:
            with open(listing := os.path.join(scratch, "files"), "wb") as file:
                file.writelines(os.fsencode(name) + b"\n" for name in names if name.isprintable())
            words = ["copy", str(root), target + folder, "--files-from-raw", listing]
        done = subprocess.run(
            [program, *words, "--copy-links", "--checksum", "--transfers", "16"],
            env=rclone.configure(scratch, asdict(way)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    if done.returncode:
        cause = rclone.as_error(done.stderr.decode(errors="replace"), f"rclone ended with {done.returncode}")
        raise SkystackError(
            f"{mount.source} could not be uploaded to {found.address}: {cause}.", is_final=cause.code == NEEDS_USER
        )
