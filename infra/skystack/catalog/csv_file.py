"""Reads a CSV file, however an editor or a spreadsheet saved it: its notes, its header and its lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

from skystack.errors import InputError
from skystack.task.input_files import decode_text, read_text

MAX_BYTES = 256 << 20
SAVE_AS = "CSV in UTF-8"
# Notes or a title may stand above the header.
MAX_PREAMBLE = 40
NOTE = re.compile(r'"?# *(\w+): *(.*?)[",;\s]*')


def read(path: Path) -> str:
    return read_text(path, MAX_BYTES, SAVE_AS)


def decode(data: bytes, origin: str) -> str:
    return decode_text(data, origin, SAVE_AS)


def notes(text: str) -> dict[str, str]:
    """Returns the `# key: value` lines at the top. If a key is repeated, the first counts."""
    found: dict[str, str] = {}
    for line in text[:10_000].split("\n"):
        if not line.startswith(("#", '"#')):
            break
        if note := NOTE.fullmatch(line):
            found.setdefault(note[1], note[2])
    return found


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


class CsvFile:
    """The text of a CSV file, whose columns are found by name, in any order and case."""

    def __init__(self, text: str, origin: str, required: Sequence[str]) -> None:
        self.origin = origin
        self._lines, self._has_quotes = text.split("\n"), '"' in text
        self._unquoted: dict[int, list[str]] = {}
        self.header_line, self.delimiter, self.header = self._find_header(required)

    def _find_header(self, required: Sequence[str]) -> tuple[int, str, list[str]]:
        missing, where = list(required), 1
        for number, line in enumerate(self._lines[:MAX_PREAMBLE], 1):
            delimiter = max(",;\t|", key=line.count)
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [_normalise_name(cell) for cell in cells]
            lacking = [name for name in required if _normalise_name(name) not in names]
            if not lacking:
                return number, delimiter, names
            if len(lacking) < len(missing):
                missing, where = lacking, number
        raise InputError(f"{self.origin}:{where}: expected a header with the columns: {', '.join(missing)}.")

    def column(self, name: str) -> int | None:
        if self.header.count(_normalise_name(name)) > 1:
            raise InputError(f"{self.origin}:{self.header_line}: has two columns named {name}. Remove one.")
        return self.header.index(_normalise_name(name)) if _normalise_name(name) in self.header else None

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the number and the cells of each line below the header. A blank line has one empty cell."""
        if self._has_quotes:
            return self._quoted_lines()
        # Twice as fast as the csv module, which would find the same.
        return enumerate(map(str.split, self._lines[self.header_line :], repeat(self.delimiter)), self.header_line + 1)

    def cells(self, number: int) -> list[str]:
        """Returns the cells of a line that `lines` has yielded. Splitting again is faster than keeping them all."""
        return self._unquoted.get(number) or self._lines[number - 1].split(self.delimiter)

    def _quoted_lines(self) -> Iterator[tuple[int, list[str]]]:
        lines = (line + "\n" for line in self._lines[self.header_line :])
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = self.header_line
        try:
            for cells in reader:
                number = self.header_line + reader.line_num
                yield number, self._unquoted.setdefault(number, cells or [""])
        except csv.Error as error:
            raise InputError(f"{self.origin}:{number + 1}: is not CSV: {error}. Check its quotes.") from None


def is_blank(cells: Sequence[str]) -> bool:
    """Whether a line is empty or a comment. A spreadsheet's #N/A or #DIV/0! is neither."""
    return bool(re.match(r"\s*($|#(?![A-Z]))", "".join(cells)))
