"""The one exception that users are meant to see."""


class HybridCBMError(ValueError):
    """Bad input or a failed run. The message names the cause and needs no traceback."""


def first_line(error: BaseException) -> str:
    """Shorten a library's error, which can run to a page, for use inside our own message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
