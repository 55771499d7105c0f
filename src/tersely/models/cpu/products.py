"""Matrix products in shapes that a BLAS library does slowly."""

from numba import prange

from tersely.models.cpu.kernel import Array, Kernel, Pointer, Vector, helper, padded, release, scratch, share
from tersely.models.cpu.vectors import LANES, at, fill, fill_half, load, load_half, prefetch, store, total

HALF = LANES // 2
PACKED = 2**16  # floats of rearranged weights, which stay in the second-level cache
AHEAD = 256  # floats between the weights being read and those being fetched

# A start, then the steps from one row and from one column to the next.
Matrix = tuple[Pointer, int, int]
# Where to start fetching what is needed next, and how far to go on at each turn of a loop.
Fetch = tuple[Pointer, int]


@Kernel
def project(parts: int, inputs: Array, weights: Array, biases: Array, outputs: Array, first: int) -> None:
    """`outputs[:, first:] = inputs @ weights.T + biases` for a few rows whose width is a multiple of HALF.

    The weights are read once and where they lie, and the next ones arrive while these are in use.
    """
    (rows, width), count, step = inputs.shape, len(weights), outputs.shape[1]
    panels = rows // LANES
    for part in prange(parts):
        held, packed = scratch(panels * LANES * width + 6 * LANES)
        sums = at(packed, panels * LANES * width)
        for panel in range(panels):
            _transpose(at(packed, panel * LANES * width), at(inputs, panel * LANES * width), width)
        for six in share(part, parts, (count + 5) // 6):
            column = min(6 * six, count - 6)
            w, b, y = at(weights, column * width), at(biases, column), at(outputs, first + column)
            for panel in range(panels):  # the weights take the rows' part, so the sums come out transposed
                fetch = at(w, 6 * width + panel * 6 * width // panels), 5 // panels + 1
                _six_rows(w, at(packed, panel * LANES * width), fill(0), sums, width, LANES, fetch)
                for row in range(LANES):
                    for k in range(6):
                        y[(panel * LANES + row) * step + k] = sums[k * LANES + row] + b[k]
            x, y = at(inputs, panels * LANES * width), at(y, panels * LANES * step)
            for k in (0, 3):
                _few_rows(x, at(w, k * width), at(b, k), at(y, k), width, step, rows % LANES)
        release(held)


@helper
def _few_rows(x: Pointer, w: Pointer, b: Pointer, y: Pointer, width: int, step: int, rows: int) -> None:
    """Three outputs for each row, four rows at a time. One or two that are left over go alone."""
    tiles = (rows + 1) // 4
    for tile in range(tiles):
        row, last = 4 * tile, min(3, rows - 1 - 4 * tile)
        fetch = at(w, 3 * width + AHEAD + tile * 3 * width // tiles), 3 * HALF // tiles
        _four_rows(at(x, row * width), w, b, at(y, row * step), width, step, last, fetch)
    for row in range(4 * tiles, rows):
        _one_row(at(x, row * width), w, b, at(y, row * step), width)


@helper
def _four_rows(
    x: Pointer, w: Pointer, b: Pointer, y: Pointer, width: int, step: int, last: int, fetch: Fetch
) -> None:
    """Twelve sums, which with their operands fill AVX2's sixteen registers."""
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = fill_half(0)
    ahead, pace = fetch
    for k in range(0, width, HALF):
        prefetch(ahead, 0)
        prefetch(ahead, pace // 2)
        ahead = at(ahead, pace)
        w0, w1, w2 = load_half(w, k), load_half(w, width + k), load_half(w, 2 * width + k)
        v = load_half(x, k)
        a0, a1, a2 = a0 + v * w0, a1 + v * w1, a2 + v * w2
        v = load_half(x, width + k)
        b0, b1, b2 = b0 + v * w0, b1 + v * w1, b2 + v * w2
        v = load_half(x, 2 * width + k)
        c0, c1, c2 = c0 + v * w0, c1 + v * w1, c2 + v * w2
        v = load_half(x, last * width + k)
        d0, d1, d2 = d0 + v * w0, d1 + v * w1, d2 + v * w2
    _finish(y, b, a0, a1, a2)
    _finish(at(y, step), b, b0, b1, b2)
    _finish(at(y, 2 * step), b, c0, c1, c2)
    _finish(at(y, last * step), b, d0, d1, d2)


@helper
def _one_row(x: Pointer, w: Pointer, b: Pointer, y: Pointer, width: int) -> None:
    a0 = a1 = a2 = fill_half(0)
    for k in range(0, width, HALF):
        prefetch(w, 3 * (width + k) + AHEAD)
        prefetch(w, 3 * (width + k) + AHEAD + 12)
        v = load_half(x, k)
        a0 += v * load_half(w, k)
        a1 += v * load_half(w, width + k)
        a2 += v * load_half(w, 2 * width + k)
    _finish(y, b, a0, a1, a2)


@helper
def _finish(y: Pointer, b: Pointer, first: Vector, second: Vector, third: Vector) -> None:
    y[0], y[1], y[2] = total(first) + b[0], total(second) + b[1], total(third) + b[2]


@Kernel
def project_many(
    parts: int, inputs: Array, weights: Array, biases: Array, outputs: Array, first: int
) -> None:
    """`project` for six rows or more. A last tile or panel that would stick out overlaps the one before."""
    (rows, width), count, step = inputs.shape, len(weights), outputs.shape[1]
    at_once = max(1, PACKED // (LANES * width))
    for part in prange(parts):
        own = share(part, parts, padded(count) // LANES)
        held, packed = scratch(min(at_once, len(own)) * LANES * width)
        for start in range(own.start, own.stop, at_once):
            panels = min(at_once, own.stop - start)
            for panel in range(panels):
                w = at(weights, min((start + panel) * LANES, count - LANES) * width)
                _transpose(at(packed, panel * LANES * width), w, width)
            for tile in range(0, rows, 6):
                row = min(tile, rows - 6)
                for panel in range(panels):
                    column = min((start + panel) * LANES, count - LANES)
                    x, y = at(inputs, row * width), at(outputs, row * step + first + column)
                    _six_rows(
                        x,
                        at(packed, panel * LANES * width),
                        load(at(biases, column), 0),
                        y,
                        width,
                        step,
                        (x, 0),
                    )
        release(held)


@helper
def _transpose(panel: Pointer, w: Pointer, width: int) -> None:
    for k in range(width):
        for lane in range(LANES):
            panel[k * LANES + lane] = w[lane * width + k]


@helper
def _six_rows(
    x: Pointer, panel: Pointer, start: Vector, y: Pointer, width: int, step: int, fetch: Fetch
) -> None:
    s0 = s1 = s2 = s3 = s4 = s5 = start
    for pair in range(0, width, 2):
        prefetch(fetch[0], pair * fetch[1])
        for k in (pair, pair + 1):
            v = load(panel, k * LANES)
            s0, s1, s2 = s0 + x[k] * v, s1 + x[width + k] * v, s2 + x[2 * width + k] * v
            s3, s4, s5 = s3 + x[3 * width + k] * v, s4 + x[4 * width + k] * v, s5 + x[5 * width + k] * v
    for row, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(y, row * step, sums)


@helper
def multiply(
    c: Matrix, a: Matrix, b: Matrix, rows: int, columns: int, depth: int, add: bool, ahead: int
) -> None:
    """`c = a @ b`, or `c += a @ b`, on storage rounded up to four rows and LANES columns.

    In `b` and `c`, LANES columns lie side by side, and the column step leads to the next LANES.
    What lies `ahead` of `b` is fetched meanwhile.
    """
    (cs, c_row, c_panel), (as_, a_row, a_column), (bs, b_row, b_panel) = c, a, b
    for panel in range((columns + LANES - 1) // LANES):
        for row in range(0, rows, 4):
            x, y, z = at(as_, row * a_row), at(bs, panel * b_panel), at(cs, row * c_row + panel * c_panel)
            s0 = s1 = s2 = s3 = fill(0)
            if add:
                s0, s1, s2, s3 = load(z, 0), load(z, c_row), load(z, 2 * c_row), load(z, 3 * c_row)
            for _ in range(depth):
                prefetch(y, ahead)
                v = load(y, 0)
                s0, s1, s2, s3 = (
                    s0 + x[0] * v,
                    s1 + x[a_row] * v,
                    s2 + x[2 * a_row] * v,
                    s3 + x[3 * a_row] * v,
                )
                x, y = at(x, a_column), at(y, b_row)
            store(z, 0, s0)
            store(z, c_row, s1)
            store(z, 2 * c_row, s2)
            store(z, 3 * c_row, s3)
