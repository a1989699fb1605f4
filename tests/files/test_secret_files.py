from support.waiting import eventually


def test_a_secret_file_reaches_no_node_by_any_way_in(user):
    def copies():
        files = (file for file in user.own.rglob("*") if file.is_file() and not file.is_symlink())
        return sorted(file.name for file in files if b"CANARY" in file.read_bytes())

    for name in "first", "second":
        user.write(f"conf/{name}.cfg", f"TOKEN=CANARY-{name}\n")
    user.write("conf/plain", "")
    user.write("gha-creds-0123456789abcdef.json", "CANARY")
    # Setup sees what Pulumi's plugin has sent.
    user.task(workdir=".", file_mounts={"~/conf": "conf"}, setup="echo $(ls conf ~/conf/ | grep -v :) > ~/seen")
    said = user.launch("--secret-file", "conf/first.cfg").text
    assert "mounts them by name: conf/first.cfg, gha-creds-0123456789abcdef.json" in said
    assert (user.node_home() / "seen").read_text() == "plain second.cfg plain second.cfg\n"

    user.sky("exec", "dev", "--async", "--workdir", ".", "--secret-file", "conf/second.cfg", "touch ~/done")
    eventually((user.node_home() / "done").exists)
    assert [file.name for file in (user.node_home() / "sky_workdir/conf").iterdir()] == ["plain"]
    # Without the flag, too.
    user.launch()
    assert copies() == []
    user.sky("down", "dev", "-y")


def test_a_bucket_gets_the_files_behind_links_and_no_secret_file(user, s3):
    s3.connect(user)
    for name in "data/prod.cfg", "data/gha-creds-1.json", "store/one", "store/more/two":
        user.write(name, "A=1")
    for name, target in {"file": "../store/one", "folder": "../store/more", "loop": "."}.items():
        (user.cwd / "data" / name).symlink_to(target)
    user.task(file_mounts={"~/data": {"name": "uploaded", "source": "data", "mode": "COPY"}})
    user.launch("--secret-file", "data/prod.cfg")
    assert s3.files("uploaded") == {"file": "A=1", "folder/two": "A=1"}
    user.sky("down", "dev", "-y")
