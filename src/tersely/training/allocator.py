"""Spend less of a training stage on managing memory."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


@contextmanager
def allocator_settings() -> Iterator[None]:
    """Look for cycles less often among the many small objects of traces, and keep freed memory for reuse.

    glibc would hand each pass's arrays back to the kernel, and new pages cost up to a second a GB.
    """
    with ExitStack() as undo:
        undo.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000, 50)
        if platform.libc_ver()[0] == "glibc":
            libc = ctypes.CDLL(None)
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, -1)
            undo.callback(libc.malloc_trim, 0)
            # The default count, and the sizes that glibc itself settles on once large arrays are in use.
            for option, value in ((M_MMAP_MAX, 2**16), (M_MMAP_THRESHOLD, 2**25), (M_TRIM_THRESHOLD, 2**26)):
                undo.callback(libc.mallopt, option, value)
        yield
