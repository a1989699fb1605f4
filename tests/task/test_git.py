from pathlib import Path

import pytest
import yaml

from skystack.compiler.compile import load_task
from skystack.errors import InputError
from skystack.task.model import GitSource, Overrides

URL = "https://example.com/a.git"


def read(workdir, envs=None, /, **flags):
    Path("t.yaml").write_text(yaml.safe_dump({"workdir": workdir, "envs": envs}))
    return load_task(Path("t.yaml"), None, Overrides(flags)).workdir


@pytest.mark.parametrize(
    "url", [URL, "git@example.com:a/b.git", "ssh://git@[::1]:22/a", "file:///a b", "/a", "${UNSET}", "https://$UNSET/a"]
)
def test_the_usual_forms_of_url_are_kept_as_typed(url):
    assert read({"url": url, "ref": "release/1.0"}, {"UNSET": None}) == GitSource(url, "release/1.0")


def test_flags_replace_their_own_field_and_a_login_is_kept_apart():
    assert read({"url": URL, "ref": "a"}, git_ref="b") == GitSource(URL, "b")
    assert read({"url": "/old", "ref": "a"}, git_url=URL) == GitSource(URL, "a")
    assert read({"url": URL}, workdir="folder") == "folder"
    source = read(".", git_url=URL.replace("//", "//me:hush@1@"))
    assert (source, "hush" in repr(source)) == (GitSource(URL, None, "me:hush@1"), False)


@pytest.mark.parametrize(
    ("workdir", "flags", "problem"),
    [
        *(
            ({"url": url}, {}, "workdir.url: expected https://")
            for url in ("--help", "-o:a", "ssh://-o/a", "ext::a", "a/b", f"{URL}?token=hush", "ssh://a:hush@b/c", "")
        ),
        *(({"url": URL, "ref": ref}, {}, "cannot be a branch") for ref in ("--help", "a:b", "+a", "a b", "*", "")),
        ({"url": "https://$A@example.com/a"}, {}, "takes its login from envs"),
        ({"url": "${B}"}, {}, "takes its login from envs"),
        (".", {"git_ref": "a"}, "--git-ref: needs --git-url"),
        (None, {"git_url": URL, "workdir": "."}, "--git-url: cannot go with --workdir"),
    ],
)
def test_what_git_could_misread_or_a_stack_file_would_leak_is_refused(workdir, flags, problem):
    with pytest.raises(InputError, match=problem) as refusal:
        read(workdir, {"A": "hush", "B": "https://hush@example.com/a"}, **flags)
    assert "hush" not in str(refusal.value)
