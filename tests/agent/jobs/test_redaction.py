"""Masking: which forms of a secret are found, and that the fast search finds what a naive one does."""

import base64
import json
import random
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skystack_agent.jobs.redaction import MASK, Redactor, forms_of

ODD = 'Zq/Zq\\Zq"Zq$Zq<Zq\tZqéZq😀Zq'
BODY = base64.encodebytes(random.Random(0).randbytes(300)).decode()
PEM = f"-----BEGIN PRIVATE KEY-----\n{BODY}-----END PRIVATE KEY-----\n"
ACCOUNT = {"password": ODD, "pin": "Zq12", "keys": [{"private_key": PEM}]}


def masked(secrets, text, size):
    redactor = Redactor(secrets)
    return b"".join(redactor.feed(text[n : n + size]) for n in range(0, len(text), size)) + redactor.flush()


PRINTERS = {
    "plain": str,
    "json": json.dumps,
    "json in UTF-8": lambda secret: json.dumps(secret, ensure_ascii=False),
    "json with escaped slashes": lambda secret: json.dumps(secret).replace("/", "\\/"),
    "json from Go": lambda secret: json.dumps(secret, ensure_ascii=False).replace("<", "\\u003c"),
    "repr": repr,
    "repr beside quotes": lambda secret: repr(f"'\"{secret}"),
    "ascii": ascii,
    "bytes": lambda secret: repr(secret.encode()),
    "bytes of json": lambda secret: repr(json.dumps({"key": secret}).encode()),
    "json in json": lambda secret: json.dumps(json.dumps(secret)),
}


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize("secret", [ODD, ODD + "'Zq", "Zq'Zq", "Zq\r\nZq\nZq", PEM, json.dumps(ACCOUNT, indent=2)])
def test_a_secret_is_masked_whole_however_a_program_escapes_it(secret, printer):
    around = PRINTERS[printer]("@").replace("@", "***")
    for size in 1, 7, 1 << 20:
        shown = masked([secret], PRINTERS[printer](secret).encode(), size).decode()
        # `repr` chooses its quotes by the content.
        assert shown.replace('"', "'") == around.replace('"', "'")


def test_a_secret_is_masked_as_bash_quotes_it():
    secret = "Zq'Zq$Zq\"Zq"
    printed = subprocess.check_output(["bash", "-c", "exec 2>&1; declare -p K; set -x; : $K"], env={"K": secret})
    assert masked([secret], printed, 3) == b"declare -x K=\"***\"\n+ : '***'\n"


@pytest.mark.parametrize(
    "stored", [json.dumps(ACCOUNT), "\ufeff" + json.dumps(ACCOUNT, indent=4).replace("\n", "\r\n")]
)
@pytest.mark.parametrize(
    "printed",
    [repr(ACCOUNT), json.dumps(ACCOUNT, indent=1, sort_keys=True), ODD, PEM.replace("\n", "\n> "), "pin='Zq12'"],
)
def test_what_a_program_reads_out_of_a_json_secret_is_masked(stored, printed):
    shown = masked([stored], printed.encode(), 5).decode()
    assert "***" in shown
    assert [part for part in ("Zq", *BODY.split()) if part in shown] == []


def test_a_key_given_on_one_line_is_masked_once_it_has_its_line_breaks():
    assert masked([PEM.replace("\n", "\\n")], PEM.encode(), 9) == b"***\n" * len(PEM.splitlines())


def test_a_short_word_of_a_json_secret_stays_in_ordinary_text():
    assert masked(['{"env": "test", "half": "\\ud800 of a pair"}'], b"1 test passed", 99) == b"1 test passed"


@st.composite
def outputs(draw):
    """Secrets of a small alphabet, which overlap, and chunks of output that are full of their pieces."""
    secrets = draw(st.lists(st.text("ab\n'", min_size=3, max_size=45), min_size=1, max_size=4))
    forms = st.sampled_from(sorted(forms_of(secrets)) or [b""])
    cut_forms = st.builds(lambda form, start, end: form[start:end], forms, st.integers(0, 3), st.integers(0, 45))
    text = b"".join(draw(st.lists(forms | cut_forms | st.binary(max_size=9), max_size=8)))
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=6)))
    return secrets, [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def naively(forms, text, is_last):
    shown = b""
    while text and (is_last or not any(form.startswith(text) and form != text for form in forms)):
        length = max((len(form) for form in forms if text.startswith(form)), default=0)
        shown, text = shown + (MASK if length else text[:1]), text[length or 1 :]
    return shown


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(outputs())
def test_each_chunk_shows_just_what_a_naive_search_would(case):
    secrets, chunks = case
    redactor, forms, text, shown = Redactor(secrets), forms_of(secrets), b"", b""
    for chunk in chunks:
        text, shown = text + chunk, shown + redactor.feed(chunk)
        assert shown == naively(forms, text, is_last=False)
    assert shown + redactor.flush() == naively(forms, text, is_last=True)
