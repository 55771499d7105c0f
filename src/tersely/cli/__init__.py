"""The `tersely` command: exit 0 is success, 2 bad input and 1 any other failure."""

import sys

from tersely.cli.commands import app
from tersely.errors import InputError, Stopped


def main() -> None:
    try:
        app(prog_name="tersely")
    except (InputError, Stopped, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
