"""The `tersely` command: exit 0 is success, 2 bad input and 1 any other failure."""

import gc
import io
import sys

from tersely.cli.commands import app
from tersely.core.errors import NO_ROOM, InputError, Stopped


def main() -> None:
    gc.set_threshold(100_000)  # at the usual 700, importing torch spends a second on looking for cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(prog_name="tersely")
    except (InputError, Stopped, OSError, FloatingPointError) as error:
        full = isinstance(error, OSError) and error.errno in NO_ROOM
        print(f"error: {error}{'; free some space, and repeat the command' * full}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
