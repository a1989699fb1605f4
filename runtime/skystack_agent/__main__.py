"""The zipapp's entry point."""

from __future__ import annotations

import os
import sys

from skystack_agent.node import RUNNER_VARIABLE, Node


def main() -> None:
    command = sys.argv[1]
    # The mark of a runner stays visible from outside, and must not pass to what the runner starts.
    os.environ.pop(RUNNER_VARIABLE, None)
    if command == "provide":
        from skystack_agent.tools.commands import provide

        # A script may have changed HOME.
        provide(Node(sys.argv[2], "", None), sys.argv[3], sys.argv[4:])
        return
    if command == "fuse":
        from skystack_agent.buckets.fuse import mount

        mount(sys.argv[2:])
        return
    if command == "open-files":
        import json

        from skystack_agent.buckets.uploads import open_files

        print(json.dumps(open_files(sys.argv[2])))
        return
    if command == "login":
        from skystack_agent.multinode.peer_ssh import enter

        enter(Node(sys.argv[2], "", None))
    node = Node.here()
    if command == "session":
        from skystack_agent.session.server import serve

        serve(node)
    elif command == "run":
        from skystack_agent.jobs.runner import run

        run(node, int(sys.argv[2]))
    elif command == "watch":
        from skystack_agent.autostop.watcher import watch

        watch(node)
    elif command == "keep":
        from skystack_agent.buckets.mount_daemon import serve

        serve(node)
    elif command == "inherit":
        from skystack_agent.database import Database
        from skystack_agent.jobs.scheduler import inherit

        inherit(node, Database(node), int(sys.argv[2]))
    elif command == "advance":
        from skystack_agent.database import Database
        from skystack_agent.jobs.scheduler import advance

        advance(node, Database(node))
    elif command == "member":
        from skystack_agent.multinode import ray_daemon

        ray_daemon.serve(node)
    elif command == "ray":
        from skystack_agent.multinode.ray_node import start

        start(node, int(sys.argv[2]))
    elif command == "drive":
        from skystack_agent.multinode.driver import drive

        drive(node, int(sys.argv[2]))
    else:
        sys.exit(f"unknown command: {command}")


if __name__ == "__main__":
    main()
