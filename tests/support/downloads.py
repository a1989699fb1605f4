import os
import shutil
import subprocess
import sys
from pathlib import Path


def contents(folder):
    """The text of each file below it, and the target of each link."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = f"-> {path.readlink()}"
            elif path.is_file():
                found[str(path.relative_to(folder))] = path.read_text()
    return found


def plain_ssh_works(user):
    """Tries OpenSSH's own programs on the cluster dev."""
    config = user.home / ".ssh/config"
    done = user.run("ssh", "-F", config, "dev", "echo out; echo err >&2; exit 7", code=7)
    assert (done.stdout, done.stderr.splitlines()[0]) == ("out\n", "err")
    assert "/dev/" in user.run("ssh", "-F", config, "-tt", "dev", "tty").stdout
    assert user.run("sh", "-c", f"trap '' HUP; ssh -F {config} dev yes | head -n 1").stdout == "y\n"
    user.write("plain/deep/file", text := os.urandom(3 << 20).hex())
    user.run("scp", "-F", config, "-rp", "plain", "dev:by-scp")
    user.run("scp", "-F", config, "-r", "dev:~/by-scp/*", "back")
    assert (user.cwd / "back/file").read_text() == text
    if shutil.which("rsync"):
        user.run("rsync", "-a", "-e", f"ssh -F {config}", "dev:by-scp/", "synced")
        assert (user.cwd / "synced/deep/file").read_text() == text


def port_forward_works(user):
    """Reads a file that `cp` has sent, from a server on the loopback of the cluster dev, which is not this machine."""
    user.sky("cp", user.write("page", "served"), "dev:~/www/")
    serve = "cd ~/www; exec python3 -u -m http.server 8123 --bind 127.0.0.1 & cat >/dev/null; kill $!"
    command = [*user.prefix, user.skystack, "ssh", "dev", serve]
    with subprocess.Popen(command, env=user.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert b"Serving" in server.stdout.readline()
        with user.start(user.skystack, "port-forward", "dev", ":8123") as forward:
            try:
                url = forward.stderr.readline().split()[-1]
                read = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())"
                assert user.run(sys.executable, "-c", read, f"{url}/page").stdout == "served\n"
            finally:
                forward.terminate()
