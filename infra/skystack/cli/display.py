"""Results on standard output."""

import json
import time
from collections.abc import Sequence

import click

from skystack.system import durations


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def show_table(header: str, rows: Sequence[Sequence[object]]) -> None:
    """By hand, because importing Rich takes longer than all the rest of `status`."""
    lines = [header.split(), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    for number, line in enumerate(lines):
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        click.echo(click.style(text, bold=True) if number == 0 else text)


def _cell(value: object) -> str:
    """A name's newlines and escape codes are shown, not obeyed."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def age(moment: float) -> str:
    return f"{durations.rough(time.time() - moment)} ago"
