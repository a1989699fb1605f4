"""Keeps the errors of downloads that have failed in the background, until a command has shown them."""

import time
from collections.abc import Sequence
from contextlib import suppress

from skystack.system import confinement, durations, home


def _folder() -> tuple[str, ...]:
    """On an API server, each person hears only of their own."""
    caller = confinement.caller()
    return ("downloads", "people", caller.name) if caller and caller.is_confined else ("downloads",)


def add(key: str, job: str, causes: Sequence[str]) -> None:
    add_lines(key, [f"The download of {job} failed: {cause}" for cause in causes])


def add_lines(key: str, errors: Sequence[str]) -> None:
    if errors:
        home.write_atomically(home.folder(*_folder()) / f"{key}.failed", "\n".join(errors))
        with open(home.folder("downloads") / "failures.log", "a", errors="backslashreplace") as log:
            log.writelines(f"{durations.moment(time.time())}  {error}\n" for error in errors)


def take(key: str = "*") -> list[str]:
    """Returns the errors that have not been shown, for one job's key or for all."""
    errors = []
    for file in sorted(home.location().joinpath(*_folder()).glob(f"{key}.failed")):
        with suppress(FileNotFoundError):
            errors += file.read_text(errors="backslashreplace").splitlines()
            file.unlink()
    return errors
