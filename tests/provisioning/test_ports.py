"""Which ports a relaunch leaves open. `local` has no firewall, and records them as any cloud does."""

from skystack.clusters import index


def test_a_relaunch_closes_a_port_only_if_its_task_lists_others_and_nothing_runs(user, monkeypatch):
    monkeypatch.setenv("SKYSTACK_HOME", str(user.own))

    def launch(*arguments):
        said = user.sky("launch", "-c", "dev", "-y", *arguments).stderr
        return index.get("dev").machines.get("ports", []), said

    assert launch("--infra", "local", "--ports", "8000-8001", "-d", "sleep 3600")[0] == ["8000-8001"]
    user.pulumi_calls()
    assert (launch("ls")[0], user.pulumi_calls()) == (["8000-8001"], [])
    ports, said = launch("--ports", "8002,9000", "sleep 3600 &")
    assert (ports, said.count("stay open")) == (["8000-8002", "9000"], 1)

    user.sky("cancel", "dev", "1", "-y")
    # What the third job left in the background may be a server too.
    assert launch("--ports", "none", "ls")[0] == ["8000-8002", "9000"]
    user.sky("stop", "dev", "-y")
    assert launch("--ports", "9000", "ls")[0] == ["9000"]
    assert launch("ls")[0] == ["9000"]
    assert launch("--ports", "none", "ls")[0] == []
