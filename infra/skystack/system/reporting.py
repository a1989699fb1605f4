"""How a verb tells its caller what is going on."""


class Reporter:
    """Says nothing and agrees to everything. Subclass it to watch or to ask."""

    def step(self, text: str) -> None:
        """Work begins that takes a while. It lasts until the next step."""

    def note(self, text: str) -> None:
        """Something worth keeping on the screen."""

    def warn(self, text: str) -> None:
        """Something is off, and the verb goes on."""

    def output(self, data: bytes) -> None:
        """What setup or a job printed."""

    def confirm(self, question: str) -> None:
        """Called before machines are made, started, stopped or destroyed. Raise to refuse."""


SILENT = Reporter()
