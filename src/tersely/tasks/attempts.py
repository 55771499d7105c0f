"""The second of two attempts. It passes the first, or fails it and starts again."""

from tersely.core.thinking import final_text

PASSED, FAILED = "Check: passed", "Check: failed"
CHECK = (
    f"Check that solution. If it is right, reply only '{PASSED}'. "
    f"If not, reply '{FAILED}', and on the next line begin a corrected solution in full."
)


def correction(second: str) -> str:
    """The new solution in a second attempt; empty if the first one stands."""
    if final_text(second).lstrip("*'\" \n").casefold().startswith(PASSED.casefold()):
        return ""
    return second.replace(FAILED, "", 1).lstrip()
