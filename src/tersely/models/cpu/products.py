"""fp32 matrix products in shapes that a BLAS library does slowly."""

from tersely.models.cpu.kernel import Array, Kernel, Pointer, Vector, helper, padded, release, scratch, share
from tersely.models.cpu.tiles import SUMS, TALLEST, multiply
from tersely.models.cpu.vectors import LANES, at, fill_half, load, load_half, prefetch, store, total

HALF = LANES // 2
PACKED = 2**16  # floats of rearranged weights, which stay in the second-level cache
AHEAD = 256  # floats between the weights being read and those being fetched
STRIPE = 48  # rows whose inputs stay in the first-level cache, for a small matrix


@Kernel
def to_panels(part: int, parts: int, weights: Array, scale: float, panels: Array) -> None:
    for panel in share(part, parts, len(panels)):
        for k in range(weights.shape[1]):
            for lane in range(LANES):
                panels[panel, k, lane] = scale * weights[min(panel * LANES + lane, len(weights) - 1), k]


@Kernel
def project_panels(
    part: int, parts: int, inputs: Array, panels: Array, biases: Array, outputs: Array, first: int, add: bool
) -> None:
    """`outputs[:, first:] = inputs @ weights.T + biases`, or `+=`, for weights as [panel, input, LANES].

    A row's result is the same to the last bit in any batch.
    """
    (rows, width), count, step = inputs.shape, len(biases), outputs.shape[1]
    across = (len(panels) + 3) // 4
    for item in share(part, parts, across * ((rows + STRIPE - 1) // STRIPE)):
        top, column = item // across * STRIPE, item % across * 4 * LANES
        x, y = at(inputs, top * width), at(outputs, top * step + first + column)
        shape = min(STRIPE, rows - top), min(4 * LANES, count - column), width
        _project(y, step, x, at(panels, column * width), at(biases, column), shape, add)


@helper
def _project(
    y: Pointer, step: int, x: Pointer, panels: Pointer, b: Pointer, shape: tuple[int, int, int], add: bool
) -> None:
    rows, count, width = shape
    whole = count // LANES * LANES
    for row in range(rows):
        for k in range(0, whole, LANES):
            store(y, row * step + k, load(b, k) + load(y, row * step + k) if add else load(b, k))
    multiply((y, step, LANES), (x, width, 1), (panels, LANES, LANES * width), rows, whole, width, True, 0)
    if whole < count:
        held, sums = scratch(rows * LANES)
        last = at(panels, whole * width), LANES, 0
        multiply((sums, LANES, 0), (x, width, 1), last, rows, LANES, width, False, 0)
        for row in range(rows):
            for k in range(whole, count):
                y[row * step + k] = sums[row * LANES + k - whole] + b[k] + (y[row * step + k] if add else 0)
        release(held)


@Kernel
def project_many(
    part: int, parts: int, inputs: Array, weights: Array, biases: Array, outputs: Array, first: int
) -> None:
    """For many rows, with weights as they lie."""
    (rows, width), count, step = inputs.shape, len(weights), outputs.shape[1]
    own, at_once = share(part, parts, padded(count) // LANES), max(1, PACKED // (LANES * width))
    held, packed = scratch(min(at_once, len(own)) * LANES * width)
    for start in range(own.start, own.stop, at_once):
        panels = min(at_once, own.stop - start)
        column = start * LANES
        columns = min(panels * LANES, count - column)
        for panel in range(panels):
            w = at(weights, (column + panel * LANES) * width)
            _transpose(at(packed, panel * LANES * width), w, width, min(LANES, columns - panel * LANES))
        for top in range(0, rows, 2 * TALLEST):
            x, y = at(inputs, top * width), at(outputs, top * step + first + column)
            _project(
                y, step, x, packed, at(biases, column), (min(2 * TALLEST, rows - top), columns, width), False
            )
    release(held)


@helper
def _transpose(panel: Pointer, rows: Pointer, width: int, count: int) -> None:
    for lane in range(count):
        for k in range(width):
            panel[k * LANES + lane] = rows[lane * width + k]


@Kernel
def project(
    part: int, parts: int, inputs: Array, weights: Array, biases: Array, outputs: Array, first: int
) -> None:
    """For a few rows whose width is a multiple of HALF.

    The weights are read once and where they lie, and the next ones arrive while these are in use.
    """
    (rows, width), count, step = inputs.shape, len(weights), outputs.shape[1]
    panels = (rows + SPARE_LANES) // LANES
    across = min(rows, panels * LANES)
    held, packed = scratch(panels * LANES * (width + 6))
    sums = at(packed, panels * LANES * width)
    for top in range(0, across, LANES):
        _transpose(at(packed, top * width), at(inputs, top * width), width, min(LANES, across - top))
    for six in share(part, parts, (count + 5) // 6):
        column = min(6 * six, count - 6)
        w, b, y = at(weights, column * width), at(biases, column), at(outputs, first + column)
        if panels:  # the weights take the rows' part, so the sums come out transposed
            _six_outputs(sums, w, packed, panels, width)
            for row in range(across):
                for k in range(6):
                    y[row * step + k] = sums[k * panels * LANES + row] + b[k]
        x, y = at(inputs, across * width), at(y, across * step)
        for k in (0, 3):
            _few_rows(x, at(w, k * width), at(b, k), at(y, k), width, step, rows - across)
    release(held)


SPARE_LANES = 6 if SUMS > 6 else 2  # a panel with this many lanes empty is still the quicker way
STRETCH = 96  # inputs


@helper
def _six_outputs(sums: Pointer, w: Pointer, packed: Pointer, panels: int, width: int) -> None:
    """A stretch at a time, each of which first asks for as much of the next six outputs' weights."""
    for start in range(0, width, STRETCH):
        depth = min(STRETCH, width - start)
        for k in range(6 * start, 6 * (start + depth), LANES):
            prefetch(w, 6 * width + k)
        c, b = (sums, panels * LANES, LANES), (at(packed, start * LANES), LANES, LANES * width)
        multiply(c, (at(w, start), width, 1), b, 6, panels * LANES, depth, start > 0, 0)


# Where to start fetching what is needed next, and how far to go on at each turn of a loop.
Fetch = tuple[Pointer, int]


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
