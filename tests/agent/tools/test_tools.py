"""A node that is equipped as a VM is. Its Python is this machine's."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from skystack.remote import upload
from skystack_agent.tools.commands import names_conda
from support.conda import INSTALLER
from support.user import REPOSITORY

GUARD = "case $- in *i*) ;; *) return;; esac\n"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(REPOSITORY / ".venv/wheels"), "UV_OFFLINE": "1"}


def equip(node, python="exit 127"):
    """On an image whose `python` and `pip` are these commands."""
    folder = node.home / "image"
    folder.mkdir()
    for name in "python", "pip":
        (folder / name).write_text(f"#!/bin/sh\n{python}\n")
        (folder / name).chmod(0o755)
    (node.home / ".profile").write_text(
        "test -e ~/.skystack-node/tools/python/bin || PATH=~/image:$PATH\n. ~/.bashrc\n"
    )
    (node.home / ".bashrc").write_text(GUARD)
    node.agent.equip()


@pytest.fixture
def conda(node, tmp_path):
    equip(node)
    (tmp_path / "installer.sh").write_text(INSTALLER)
    return {"SKYSTACK_CONDA_INSTALLER": (tmp_path / "installer.sh").as_uri()}


def test_pip_and_uv_install_into_the_nodes_own_python_unless_a_script_has_another(node):
    equip(node)
    script = """
        set -e; exec 2>&1
        pip install -q iniconfig
        uv pip install -q --no-index -f $PIP_FIND_LINKS mdurl
        uv venv -q; uv pip install -q --no-index -f $PIP_FIND_LINKS semver
        . .venv/bin/activate; uv pip install -q --system --no-index -f $PIP_FIND_LINKS jmespath; deactivate
        uvx --version >/dev/null
        cd ~/.skystack-node/tools/python/lib/*/site-packages; ls -d iniconfig mdurl jmespath ~/*/.venv/lib/*/*/semver
        python -c 'import iniconfig'; test ! -e semver
    """
    output = node.run(script, envs=OFFLINE)
    assert (node.statuses(), output.count("installing uv")) == (["SUCCEEDED"], 1), output


def test_an_images_own_python_is_kept(node):
    equip(node, f'exec {sys.executable} "$@"')
    assert node.run("command -v python") == f"{node.home}/image/python\n"


def test_a_pip_that_is_too_new_for_the_node_is_not_sent():
    assert (upload.pip_archive((3, 6)), bool(upload.pip_archive(sys.version_info[:2]))) == (b"", True)


def test_what_setup_appends_to_bashrc_takes_effect_and_the_script_is_not_interactive(node):
    probe = "echo $- $#; shopt extglob expand_aliases; grep SigIgn /proc/self/status; ls /proc/self/fd; echo a!b"
    plain = node.run(probe)
    equip(node)
    with (node.home / ".bashrc").open("a") as file:
        file.write("export A=rc B=rc; C=(x 'y z'); greet() { echo hello; }; alias ls=false; cd /; echo once\n")
    node.agent.equip()
    script = 'greet; echo $A $B "${C[1]}" ${PWD##*/} >&2\n' + probe
    assert node.run(script, envs={"A": "task"}) == "once\nhello\ntask rc y z sky_workdir\n" + plain
    assert (node.home / ".bashrc").read_text().count("# skystack") == 1


def test_conda_is_installed_once_when_first_called_and_activates_in_nested_scripts(node, conda):
    node.run("echo no conda here # ~/miniconda3/bin/conda", envs=conda)
    assert not (node.home / "miniconda3").exists()
    nested = "bash -euc 'conda activate a; echo $CONDA_DEFAULT_ENV'"
    output = node.run(f"sh -c 'conda info' >/dev/null & {nested}; wait; conda activate b; {nested}", envs=conda)
    assert output.splitlines()[1:] == ["a", "a"]
    assert (node.home / "conda-installs").read_text() == "installed\n"


@pytest.mark.parametrize("script", [". ./use.sh; : ~/miniconda3/bin", "bash use.sh"])
def test_a_script_that_names_condas_folder_finds_it(node, conda, script):
    node.workdir.mkdir(exist_ok=True)
    (node.workdir / "use.sh").write_text(". ~/miniconda3/etc/profile.d/conda.sh && echo found")
    assert node.run(script, envs=conda).endswith("\nfound\n")


def test_a_script_that_installs_conda_itself_is_left_to():
    assert not names_conda("bash m.sh -b -p $HOME/miniconda3\n$HOME/miniconda3/bin/conda init")


def test_a_failed_install_says_why_and_leaves_nothing(node, conda):
    assert "exit code 7: no space left" in node.run("conda info", envs=conda | {"BREAK_INSTALLER": "1"})
    assert "could not be fetched" in node.run("conda info", envs={"SKYSTACK_CONDA_INSTALLER": "file:///nowhere"})
    assert "No matching distribution" in node.run("uv --version", envs={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "."})
    assert (node.statuses(), (node.home / "miniconda3").exists()) == (["FAILED"] * 3, False)
    assert node.run("conda info", envs=conda).endswith(f"\n{node.home}/miniconda3\n")


def test_withdrawing_a_mount_removes_what_was_sent_and_creates_nothing(node, tmp_path):
    source = Path(tmp_path / "source")
    source.mkdir()
    for name in "key", "touched", "edited":
        (source / name).write_text("secret")
    node.mount({"~/.cloud": source, "~/.one/key": source / "key"})
    (node.home / ".cloud/edited").write_text("mine")
    (node.home / ".cloud/touched").chmod(0o400)
    shutil.copytree(source, node.home / ".own")
    node.agent.begin_setup([], withdrawn=["~/.cloud", "~/.one/key", "~/.own", "~/.never/key"])
    assert [path.name for path in (*node.home.glob(".cloud/*"), *node.home.glob(".one/*"))] == ["edited"]
    assert (len(list(node.home.glob(".own/*"))), (node.home / ".never").exists()) == (3, False)


@pytest.fixture
def nohup():
    numbers = signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
    before = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    yield numbers
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_job_does_not_ignore_the_signals_that_its_client_did(nohup, node):
    ignored = int(node.run("grep SigIgn /proc/self/status").split()[1], 16)
    assert [number for number in nohup if ignored & 1 << number - 1] == []
