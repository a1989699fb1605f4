import subprocess
from pathlib import Path

import pytest

from skystack.clusters import index
from skystack.remote import ssh_config
from skystack.remote.ssh import to_instance
from skystack.system.reporting import Reporter


class Warnings(Reporter, list):
    warn = list.append


@pytest.fixture
def users():
    (Path.home() / ".ssh").mkdir()
    return Path.home() / ".ssh/config"


def publish(address="192.0.2.1", key=Path("/keys/abc")):
    options = to_instance("i-1", address, "ubuntu", key, "nc %h %p").ssh_options()
    ssh_config.publish("abc", "dev", options, warnings := Warnings())
    return warnings


def resolved(host):
    """What OpenSSH itself makes of the user's config. It connects to nothing."""
    said = subprocess.check_output(["ssh", "-GT", "-F", Path.home() / ".ssh/config", host], text=True)
    return dict(line.split(" ", 1) for line in said.splitlines())


def test_ssh_finds_a_cluster_from_a_home_with_odd_characters(monkeypatch):
    monkeypatch.setenv("SKYSTACK_HOME", str(Path.home() / "my sky"))
    assert publish(key=Path("/my keys/abc")) == []
    found = resolved("dev")
    assert (found["hostname"], found["user"], found["hostkeyalias"]) == ("192.0.2.1", "ubuntu", "i-1")
    assert (found["identityfile"], found["proxycommand"]) == ("/my keys/abc", "nc %h %p")


def test_the_users_config_keeps_its_bytes_its_link_and_its_meaning(users):
    own = b"User jo\r\n# caf\xe9\r\nHost work\r\n  HostName 192.0.2.9"
    (real := Path("dotfile").absolute()).write_bytes(own)
    real.chmod(0o400)
    users.symlink_to(real)
    publish()
    assert (users.is_symlink(), real.stat().st_mode & 0o777, real.read_bytes().endswith(own)) == (True, 0o400, True)
    assert [resolved(host)["user"] for host in ("work", "dev")] == ["jo", "ubuntu"]


def test_a_new_address_is_followed_and_a_gone_cluster_is_dropped(users):
    publish()
    included = users.read_bytes()
    publish("192.0.2.2")
    assert resolved("dev")["hostname"] == "192.0.2.2"
    index.forget("abc")
    assert resolved("dev")["hostname"] == "dev"
    publish()
    assert users.read_bytes() == included


@pytest.mark.parametrize("line", ["Host dev", '  host=other "dev"', "Include {}/conf.d/*", 'Include "{}/conf.d/work"'])
def test_a_host_of_the_users_own_is_never_shadowed_and_is_warned_of_once(users, line):
    (users.parent / "conf.d").mkdir()
    (users.parent / "conf.d/work").write_text("Host dev\n  HostName 192.0.2.9\n")
    users.write_text(line.format(users.parent) + "\n  HostName 192.0.2.9\n")
    assert ["has a host dev of its own" in warning for warning in publish()] == [True]
    assert (publish("192.0.2.2"), resolved("dev")["hostname"]) == ([], "192.0.2.9")


@pytest.mark.parametrize("pattern", ["work", "~/.ssh/w*"])
def test_an_included_file_is_found_from_the_ssh_folder_even_in_a_loop(users, pattern):
    users.write_text(f"Include config {pattern}\n")
    (users.parent / "work").write_text("Host dev\n")
    assert len(publish()) == 1


def test_neither_a_pattern_nor_an_earlier_cluster_is_a_host_of_the_users(users):
    users.write_text("Host dev-box *\n  HostName dev\n")
    ssh_config.publish("old", "dev", {}, Warnings())
    assert (publish(), resolved("dev")["hostname"]) == ([], "192.0.2.1")


def test_a_config_that_cannot_be_written_earns_the_line_to_add():
    (Path.home() / ".ssh").touch()
    (warning,) = publish()
    assert warning.endswith(f'put this at its top: Include "{Path.home()}/.skystack/ssh/*.conf"')
