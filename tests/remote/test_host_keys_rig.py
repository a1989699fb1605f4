import subprocess
import tempfile

from skystack.remote.ssh import UNSHARED_VARIABLE, to_instance

NEW_HOST_KEYS = "rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh"


def test_a_host_key_is_pinned_at_the_first_login_that_succeeds_and_not_before(aws, tmp_path, monkeypatch):
    key = tmp_path / "it's 100%h" / "key"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    machine = aws.machine(key.with_suffix(".pub").read_text())
    transport = to_instance("Groups/Node-0", machine.address, "ubuntu", key, aws.proxy_command)

    def log_in():
        with tempfile.TemporaryFile() as errors, transport.start(["echo", "in"], errors) as login:
            said = login.communicate()[0]
            errors.seek(0)
            return (said + errors.read()).decode()

    # As on a first boot with Google's guest agent: it answers with one key, and lets users in with another.
    machine.run("mv /home/ubuntu/.ssh /home/ubuntu/later")
    assert "Permission denied" in log_in()
    machine.run(f"{NEW_HOST_KEYS}; mv /home/ubuntu/later /home/ubuntu/.ssh")
    assert log_in() == "in\n"
    transport.hang_up()

    monkeypatch.setenv(UNSHARED_VARIABLE, "1")
    assert log_in() == "in\n"
    machine.run(NEW_HOST_KEYS)
    assert "HOST IDENTIFICATION HAS CHANGED" in log_in()
