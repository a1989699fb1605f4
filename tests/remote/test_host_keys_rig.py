import subprocess
import tempfile

from skystack.remote.ssh import UNSHARED_VARIABLE, to_instance

NEW_HOST_KEYS = "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh"

# Lets the user in, but replaces the host keys first: after this login has seen the old ones.
ADMIT_LATE = """\
printf '%s\\n' '#!/bin/sh' 'cd /home/ubuntu; rm /etc/ssh/ssh_host_*; ssh-keygen -A >&2' \\
    'mv later .ssh; cat .ssh/authorized_keys' > /usr/bin/admit; chmod 755 /usr/bin/admit
printf 'AuthorizedKeysCommand /usr/bin/admit\\nAuthorizedKeysCommandUser root\\n' > /etc/ssh/sshd_config.d/admit.conf
systemctl restart ssh
"""


def test_a_host_key_is_pinned_after_the_first_login_that_succeeds_and_not_before(aws, tmp_path, monkeypatch):
    key = tmp_path / "it's 100%h" / "key"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    machine = aws.machine(key.with_suffix(".pub").read_text())
    known_hosts = key.with_suffix(".known_hosts")
    transport = to_instance("Groups/Node-0", machine.address, "ubuntu", key, aws.proxy_command)

    def log_in():
        with tempfile.TemporaryFile() as errors, transport.start(["echo", "in"], errors) as login:
            said = login.communicate()[0]
            errors.seek(0)
            return (said + errors.read()).decode()

    # As on a first boot with Google's guest agent: it answers with one key, and lets users in with another.
    machine.run("mv /home/ubuntu/.ssh /home/ubuntu/later")
    assert "Permission denied" in log_in()
    machine.run(f"{NEW_HOST_KEYS}; {ADMIT_LATE}")
    assert log_in() == "in\n"
    assert machine.run("cat /etc/ssh/ssh_host_ed25519_key.pub").stdout.split()[1] in known_hosts.read_text()
    transport.hang_up()

    monkeypatch.setenv(UNSHARED_VARIABLE, "1")
    assert log_in() == "in\n"
    machine.run(NEW_HOST_KEYS)
    assert "HOST IDENTIFICATION HAS CHANGED" in log_in()
