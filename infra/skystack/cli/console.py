"""Progress on standard error: live on a terminal, plain lines anywhere else."""

import os
import sys
from typing import TYPE_CHECKING, ClassVar, Self

import click

from skystack.errors import InputError, SkystackError
from skystack.system.reporting import Reporter

if TYPE_CHECKING:
    from rich.live import Live


class Console(Reporter):
    # Takes the steps and the questions of every console while a command is rehearsed for a request, or runs as one.
    stand_in: ClassVar[Reporter | None] = None
    # The type and the text of each error shown, for a request's record.
    errors: ClassVar[list[tuple[str | None, str]]] = []

    def __init__(self, *, yes: bool = False, as_json: bool = False) -> None:
        self._yes = yes
        # With --json, standard output holds one JSON value and nothing else.
        self._output = sys.stderr if as_json else sys.stdout
        self._is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("CI")
        self._live: Live | None = None
        self._last_step = ""
        self._is_mid_line = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._settle()

    def step(self, text: str) -> None:
        if Console.stand_in:
            Console.stand_in.step(text)
            return
        if text == self._last_step:
            return
        if self._is_live:
            self._spin(text)
        else:
            self._say(text + "...")
        self._last_step = text

    def note(self, text: str) -> None:
        self._say(click.style(text, dim=True))

    def warn(self, text: str) -> None:
        self._say(f"{click.style('Warning:', fg='yellow')} {text}")

    def error(self, text: str, kind: str | None = None) -> None:
        Console.errors.append((kind, text))
        self._say(f"{click.style('Error:', fg='red', bold=True)} {text}")

    def failure(self, error: Exception) -> None:
        if os.environ.get("SKYSTACK_DEBUG"):
            import traceback

            self._say("".join(traceback.format_exception(error)).rstrip())
        if isinstance(error, SkystackError | OSError):
            self.error(str(error), type(error).__name__)
        else:
            self.error(f"{type(error).__name__}: {error}\nThis is a bug in skystack. --debug shows where.")

    def output(self, data: bytes) -> None:
        self._settle()
        self._output.buffer.write(data)
        self._output.buffer.flush()
        self._is_mid_line = not data.endswith(b"\n") and (self._output is sys.stderr or self._output.isatty())

    def confirm(self, question: str) -> None:
        if not self._yes:
            (Console.stand_in.confirm if Console.stand_in else self.ask)(question)

    def ask(self, question: str) -> None:
        self._settle()
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise InputError(f"{question} There is no terminal to ask on. Add -y to say yes.")
        click.confirm(question, default=True, abort=True, err=True)

    def _say(self, line: str) -> None:
        try:
            self._settle()
            self._finish_line()
            click.echo(line, err=True)
        except OSError:
            # Nobody is reading any more, which is no reason to leave a teardown half done.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def _finish_line(self) -> None:
        if self._is_mid_line:
            click.echo(err=True)
            self._is_mid_line = False

    def _spin(self, text: str) -> None:
        from rich.console import Console as Screen
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        self._finish_line()
        spinner = Spinner("dots", Text(text), style="cyan")
        if self._live is None:
            screen = Screen(stderr=True)
            self._live = Live(spinner, console=screen, transient=True, redirect_stdout=False, redirect_stderr=False)
            self._live.start()
        self._live.update(spinner, refresh=True)

    def _settle(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live, self._last_step = None, ""
