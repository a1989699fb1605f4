"""Pulumi's own text becomes codes."""

import pytest

from skystack.engine import messages


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("no stack named 'dev' found", messages.STACK_NOT_FOUND),
        ("'dev' still has resources; removal rejected", messages.STACK_NOT_EMPTY),
        ("[409] Conflict: Another update is currently in progress.", messages.UPDATE_IN_PROGRESS),
        ("something else", "engine"),
    ],
)
def test_a_known_failure_gets_its_code_and_keeps_its_text(text, code):
    error = messages.to_error(text)
    assert (error.code, str(error)) == (code, text)


def test_a_summary_is_told_from_an_error_that_only_mentions_one():
    assert messages.means("update failed", messages.SUMMARY)
    assert not messages.means("the update failed: no quota", messages.SUMMARY)


def test_colours_go_and_text_that_looks_like_one_stays():
    assert messages.unescape(f"<{{%reset%}}>{messages.escape('a <{%b%}>')}<{{%reset%}}>") == "a <{%b%}>"
