"""Keeps secret values out of a stream of output.

The job waits while its output is masked, so the cost of a byte must not grow with the size or number of the secrets.
"""

from __future__ import annotations

import json
import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import compress, count, groupby
from typing import Any

MASK = b"***"
# Masking shorter text would garble the log and, by its pattern, give the value away.
SHORTEST = 4
# A shorter string within a JSON secret is often an ordinary word, and is masked only between quotes.
SHORTEST_JSON_STRING = 8
# As Go's encoder writes them, and so kubectl, Docker and Terraform.
GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
# Wherever text of HEAD bytes lies, it covers a whole WORD whose position is a multiple of its size.
WORD = 8
HEAD = 2 * WORD - 1


def forms_of(secrets: Iterable[str]) -> set[bytes]:
    """Returns all the text to mask: each secret and its parts, as they are and as programs escape them."""
    parts = {part for secret in secrets for part in _parts(secret) if len(_encode(part)) >= SHORTEST}
    escaped = {form for part in parts for form in _escapes(part)} - parts
    # A request's JSON body is often logged with `repr`, or within a line of JSON.
    escaped_twice = {form for text in escaped for form in _escapes(text)}
    return set(map(_encode, parts | escaped | escaped_twice))


def _parts(secret: str) -> Iterator[str]:
    yield secret
    # A program may indent or prefix the lines of a key. A key is often given on one line, with `\n` for each break.
    lines = secret.replace("\\n", "\n") if "-----BEGIN " in secret else secret
    yield from (line.strip() for line in re.split("[\r\n]", lines))
    if not secret.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
        return
    try:
        parsed = json.loads(secret.lstrip("\ufeff"), strict=False)
        strings = list(_strings_in(parsed))
        yield from (repr(parsed), json.dumps(parsed), json.dumps(parsed, separators=(",", ":")))
    except (ValueError, RecursionError):
        return
    for text in strings:
        if len(text) >= SHORTEST_JSON_STRING:
            yield from _parts(text)
        elif len(text) >= SHORTEST:
            yield from (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)


def _escapes(text: str) -> Iterator[str]:
    # As bash quotes it for `set -x` and for `declare -p`.
    yield text.replace("'", "'\\''")
    yield re.sub(r'([$`"\\])', r"\\\1", text)
    for ensure_ascii in True, False:
        inner = json.dumps(text, ensure_ascii=ensure_ascii)[1:-1]
        yield from (inner, inner.replace("/", "\\/"), inner.translate(GO_ESCAPES))
    # Python escapes a single quote only if there is a double one too, which may be in the text around the secret.
    for before in "", '"':
        whole = before + text
        for literal in repr(whole), ascii(whole), repr(_encode(whole))[1:]:
            yield literal[1 + len(before) : -1]


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        # JSON can spell half of a surrogate pair.
        return text.encode(errors="backslashreplace")


def _as_trie(forms: list[bytes]) -> bytes:
    """Returns a pattern for the longest of these forms, which compares a common beginning only once."""
    branches = [
        re.escape(first) + _as_trie([form[1:] for form in group]) if first else b""
        for first, group in groupby(sorted(forms, reverse=True), key=lambda form: form[:1])
    ]
    return branches[0] if len(branches) == 1 else b"(?:" + b"|".join(branches) + b")"


class Redactor:
    """Masks secrets in a stream. Of forms that overlap, it masks the one that starts first, and of those the longest.

    Short forms are found by one pattern. A long one is found by its first HEAD bytes, for which it is enough to look
    up each whole WORD of the output in a table.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = forms_of(secrets)
        self._sorted = sorted(self._forms)
        short = [form for form in self._sorted if len(form) < HEAD]
        self._short = re.compile(_as_trie(short)) if short else None
        self._lengths_by_head: dict[bytes, set[int]] = {}
        for form in self._forms.difference(short):
            self._lengths_by_head.setdefault(form[:HEAD], set()).add(len(form))
        self._offsets_by_word: dict[int, set[int]] = {}
        for head in self._lengths_by_head:
            for offset in range(WORD):
                word = int.from_bytes(head[offset : offset + WORD], sys.byteorder)
                self._offsets_by_word.setdefault(word, set()).add(offset)
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Returns what is safe to show so far. An ending that could grow into a secret is held back."""
        if not self._forms:
            return chunk
        self._held += chunk
        # A long secret that comes in small pieces is not searched again for each of them.
        return b"" if self._may_grow(self._held) else self._release(is_last=False)

    def flush(self) -> bytes:
        return self._release(is_last=True)

    def _release(self, is_last: bool) -> bytes:
        data = self._held
        # The last bytes are too few for a head, and may be the beginning of one.
        near_end = max(len(data) - HEAD, 0)
        candidates: dict[int, list[int]] = {start: [] for start in range(near_end, len(data))}
        for start, length in self._candidates(data):
            candidates.setdefault(start, []).append(length)
        shown, done, cut = [], 0, len(data)
        for start in sorted(candidates):
            if start < done:
                continue
            lengths = sorted(candidates[start], reverse=True)
            reaches_end = start >= near_end or start + lengths[0] > len(data)
            if not is_last and reaches_end and self._may_grow(data[start:]):
                cut = start
                break
            for length in lengths:
                if start + length <= len(data) and data[start : start + length] in self._forms:
                    shown += [data[done:start], MASK]
                    done = start + length
                    break
        self._held = data[cut:]
        return b"".join([*shown, data[done:cut]])

    def _candidates(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Yields each place where a form may start, and its length."""
        start = -1
        while self._short and (found := self._short.search(data, start + 1)):
            start = found.start()
            yield start, found.end() - start
        words = memoryview(data)[: len(data) - len(data) % WORD].cast("Q")
        for number in compress(count(), map(self._offsets_by_word.__contains__, words)):
            for offset in self._offsets_by_word[words[number]]:
                if (start := number * WORD - offset) >= 0:
                    for length in self._lengths_by_head.get(data[start : start + HEAD], ()):
                        yield start, length

    def _may_grow(self, text: bytes) -> bool:
        """Returns whether a longer form begins with this."""
        following = bisect_right(self._sorted, text)
        return following < len(self._sorted) and self._sorted[following].startswith(text)
