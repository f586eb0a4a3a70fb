"""The one exception that users are meant to see."""


class HybridCBMError(ValueError):
    """Bad input or a failed run, told so that it needs no traceback.

    `message` is the cause, in words that are true in every front end. `advice` is what to type
    in Python or on the command line, which the app leaves out. `str(error)` gives both.
    """

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message, advice)  # Pickling makes the error again from these.
        self.advice = advice

    def __str__(self) -> str:
        return " ".join(filter(None, self.args))

    @property
    def message(self) -> str:
        return str(self).removesuffix(f" {self.advice}")


def first_line(error: BaseException) -> str:
    """Shorten a library's error, which can run to a page, for use inside our own message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
