from pathlib import Path

from skystack.engine import command


def test_a_list_of_relative_config_files_holds_in_the_engines_folder(monkeypatch):
    Path("a").touch()
    monkeypatch.setenv("KUBECONFIG", "a:/etc/b")
    monkeypatch.setenv("OTHER_CONFIG", "key:value")
    assert command._absolute_lists() == {"KUBECONFIG": f"{Path.cwd()}/a:/etc/b"}
