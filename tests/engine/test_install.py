"""Getting the Pulumi CLI. The proxy that the user has refuses Pulumi's own installer."""

import shlex

import pytest

from support.pulumi_command import PULUMI


@pytest.fixture
def bare(user):
    (user.bin / "pulumi").unlink()
    user.env["PATH"] = str(user.bin)
    return user


def program(user, name, script):
    (user.bin / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
    (user.bin / name).chmod(0o755)


def test_conda_forge_is_the_fallback_and_only_pulumis_programs_are_kept(bare):
    program(bare, "micromamba", "echo no route >&2; exit 1")
    program(
        bare,
        "conda",
        'while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"; cd "$2/bin"\n'
        f"ln -s {shlex.quote(str(PULUMI))} pulumi; touch pulumi-language-python python",
    )
    first = bare.sky("env")
    folder = bare.home / ".cache/skystack/pulumi/bin"
    assert "Installing the Pulumi CLI" in first.stderr
    assert f"export PATH={folder}:" in first.stdout
    assert sorted(path.name for path in folder.iterdir()) == ["pulumi", "pulumi-language-python"]
    assert bare.sky("env").stderr == ""


def test_a_failed_install_lists_each_attempt(bare):
    program(bare, "mamba", "echo no route >&2; exit 1")
    error = bare.sky("env", code=1).stderr
    assert "Pulumi's installer: " in error
    assert "mamba: no route" in error
    assert not (bare.home / ".cache/skystack/pulumi/bin").exists()


def test_what_the_install_script_has_printed_is_shown(bare):
    script = b"#!/bin/sh\nprintf '\\033[31;1merror: failed to download\\033[0m\\n\\nPlease join us on Slack\\n'; exit 1"
    download = f"import io, urllib.request\nurllib.request.urlopen = lambda *_, **__: io.BytesIO({script!r})"
    served = bare.write("served/sitecustomize.py", download).parent
    error = bare.sky("env", code=1, env={"PYTHONPATH": str(served)}).stderr
    assert "Pulumi's installer: error: failed to download\n" in error


def test_a_pulumi_that_is_too_old_is_named(bare):
    program(bare, "pulumi", "echo v3.99.0")
    assert "is Pulumi 3.99.0, and skystack needs 3.125 or later" in bare.sky("env", code=1).stderr
