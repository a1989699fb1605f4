"""How a verb tells its caller what is going on."""


class Reporter:
    """Says nothing and agrees to everything. Subclass it to watch or to ask."""

    def step(self, text: str) -> None:
        """Announces work that takes a while. It lasts until the next step."""

    def note(self, text: str) -> None:
        """Shows something that is worth keeping on the screen."""

    def warn(self, text: str) -> None:
        """Shows a problem that does not stop the verb."""

    def output(self, data: bytes) -> None:
        """Passes on what setup or a job has printed."""

    def confirm(self, question: str) -> None:
        """Asks before machines are created, started, stopped or destroyed. Raise to refuse."""


SILENT = Reporter()
