"""Renders the package's Jinja2 templates, strictly, with every value quoted for the language that it lands in.

A template's suffix names that language: `x.sh.j2`, `x.service.j2`, `x.yml.j2` or `x.md.j2`. Only a `Verbatim` value, or
one with the filter `verbatim`, is written as it is. Jinja2 is imported at the first render.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

PACKAGE = Path(__file__).parents[1]
# It means the same to a shell, to systemd and to YAML, within quotes or outside them.
PLAIN_WORD = re.compile(r"[\w./][\w./@-]*|--?\w[\w-]*", re.ASCII)
GITHUB_EXPRESSION = "${{"


class Verbatim(str):
    """Text that is skystack's own, or is quoted already."""


def render(template: str, /, **values: object) -> str:
    """Renders a template, which is named by its path within the package."""
    return _environment().get_template(template).render(values)


def printable(text: str, longest: int = 2000) -> str:
    """Returns the text as one line. Newlines, escape codes and marks that turn text around are shown, not obeyed."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: longest + 1])
    return shown if len(shown) <= longest else shown[: longest - 3] + "..."


def code_span(line: str) -> Verbatim:
    """Puts a printable line in a Markdown code span, where GitHub makes no HTML, link, mention or emoji."""
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    space = " " if line[:1] in ("`", " ", "") or line[-1:] in ("`", " ") else ""
    return Verbatim(f"{fence}{space}{line or ' '}{space}{fence}")


def _markdown(text: str, longest: int = 100) -> Verbatim:
    # A table splits at a pipe even within a code span, and renderers differ about escaping one.
    return code_span(printable(text, longest).replace("|", "\\x7c"))


def _yaml(text: str) -> str:
    if GITHUB_EXPRESSION in text:
        raise ValueError(f"GitHub would evaluate {text!r}, even within quotes.")
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _plain(text: str) -> Verbatim:
    """Returns a word that needs no quotes, and refuses any other."""
    if not PLAIN_WORD.fullmatch(text):
        raise ValueError(f"{text!r} cannot stand without quotes.")
    return Verbatim(text)


# A unit's command may be a shell's script too, and no one way of quoting suits both.
QUOTERS: dict[str, Callable[[str], str]] = {
    ".sh": shlex.quote,
    ".service": _plain,
    ".yml": _yaml,
    ".yaml": _yaml,
    ".md": _markdown,
}


def _quoted(template: str, value: object) -> str:
    quote = QUOTERS[Path(template.removesuffix(".j2")).suffix]
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, str):
        return quote(value)
    # An undefined value raises its own error, with its name, as it is formatted.
    raise TypeError(f"{template} takes text, whole numbers and booleans, and was given {value!s}.")


def _source(template: str) -> str:
    """Reads a template. A workflow's `${{ ... }}` is GitHub's, and is passed through."""
    return (PACKAGE / template).read_text().replace(GITHUB_EXPRESSION, '${{ "{{" | verbatim }}')


@cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        undefined=jinja2.StrictUndefined,
        finalize=jinja2.pass_context(lambda context, value: _quoted(context.name, value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"verbatim": Verbatim, "plain": _plain, "code": _markdown}
    return environment
