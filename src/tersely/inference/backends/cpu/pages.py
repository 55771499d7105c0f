"""A paged KV cache. Sequences that begin alike share pages, and a page lasts while anything refers to it."""

import itertools
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from weakref import WeakValueDictionary

from tersely.models.cpu.attention import PAGE
from tersely.models.cpu.kernel import Array, address, empty, padded
from tersely.models.cpu.model import CpuModel

REMEMBERED_BYTES, REMEMBERED_PAGES = 2**30, 1024  # kept for later requests, at most
SLAB = 32  # pages that are allocated together, and so lie in the system's huge pages


class Page:
    """The keys and values of PAGE positions, as `attention` lays them out."""

    def __init__(self, free: list[Array], serial: int) -> None:
        self.free, self.store, self.serial = free, free.pop(), serial
        self.address = address(self.store)
        self.store.fill(0)

    def __del__(self) -> None:
        self.free.append(self.store)


class Row:
    """One sequence's pages, and the ids that they hold."""

    def __init__(self, ids: Sequence[int], pages: list[Page]) -> None:
        self.ids, self.pages, self.table = list(ids), pages, array("q", [page.address for page in pages])


class PagedCache:
    def __init__(self, model: CpuModel, max_tokens: int) -> None:
        """What is remembered gives way to what is in use, so that the two stay within `max_tokens`."""
        self.size, self.dtype = (
            2 * model.layers * model.heads * PAGE * padded(model.channels),
            model.cached.dtype,
        )
        self.free, self.unallocated, self.serials = list[Array](), max_tokens // PAGE, itertools.count(1)
        self.known = WeakValueDictionary[tuple[int, ...], Page]()  # by the page before, and its own ids
        self.latest = OrderedDict[Page, None]()

    def find(self, prompt: Sequence[int]) -> Row:
        """A row that holds what is known of the prompt, short of its last token."""
        pages, before = list[Page](), 0
        for start in range(0, len(prompt) - PAGE, PAGE):
            if not (page := self.known.get((before, *prompt[start : start + PAGE]))):
                break
            pages.append(page)
            before = page.serial
        return Row(prompt[: len(pages) * PAGE], pages)

    def reserve(self, row: Row, length: int) -> int:
        """Make room for that many positions. Returns the address of the row's table."""
        while len(row.pages) * PAGE < length:
            while self.latest and not self.free and self.unallocated <= 0:
                self.latest.popitem(last=False)
            if not self.free:
                self.free += list(empty(SLAB, self.size, dtype=self.dtype))[::-1]
                self.unallocated -= SLAB
            row.pages.append(page := Page(self.free, next(self.serials)))
            row.table.append(page.address)
        return row.table.buffer_info()[0]

    def fork(self, row: Row) -> Row:
        """It shares the full pages, which are never written again."""
        twin = Row(row.ids, row.pages[: (full := len(row.ids) // PAGE)])
        if len(row.ids) % PAGE:
            self.reserve(twin, len(row.ids))
            twin.pages[full].store[:] = row.pages[full].store
        return twin

    def remember(self, row: Row) -> None:
        """Let later prompts find its full pages. Its last ones are the first to be forgotten."""
        pages, before = list[Page](), 0
        for start, own in zip(range(0, len(row.ids) - PAGE + 1, PAGE), row.pages, strict=False):
            pages.append(page := self.known.setdefault((before, *row.ids[start : start + PAGE]), own))
            before = page.serial
        for page in reversed(pages):
            self.latest[page] = None
            self.latest.move_to_end(page)
        while pages and len(self.latest) > min(REMEMBERED_PAGES, REMEMBERED_BYTES // pages[0].store.nbytes):
            self.latest.popitem(last=False)
