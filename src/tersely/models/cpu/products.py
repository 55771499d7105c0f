"""fp32 matrix products for the forward pass. A BLAS library is slow on few rows, and cannot be recorded."""

from tersely.models.cpu.kernel import Array, Kernel, Pointer, helper, padded, release, scratch, share
from tersely.models.cpu.tiles import DOT_LANES, DOT_OUTPUTS, DOT_ROWS, dot_tile, multiply
from tersely.models.cpu.vectors import LANES, at, load, store

SWEEP = 2**17  # floats of inputs, which stay in the second-level cache
AHEAD = 512  # floats between the weights being read and those being fetched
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
    """`outputs[:, first:] = inputs @ weights.T + biases`, or `+=`, for weights as [panel, input, LANES]."""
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
    whole, ahead = count // LANES * LANES, 16 * LANES
    for row in range(rows):
        for k in range(0, whole, LANES):
            store(y, row * step + k, load(b, k) + load(y, row * step + k) if add else load(b, k))
    multiply((y, step, LANES), (x, width, 1), (panels, LANES, LANES * width), rows, whole, width, True, ahead)
    if whole < count:
        held, sums = scratch(rows * LANES)
        last = at(panels, whole * width), LANES, 0
        multiply((sums, LANES, 0), (x, width, 1), last, rows, LANES, width, False, 0)
        for row in range(rows):
            for k in range(whole, count):
                y[row * step + k] = sums[row * LANES + k - whole] + b[k] + (y[row * step + k] if add else 0)
        release(held)


@Kernel
def project(
    part: int, parts: int, inputs: Array, weights: Array, biases: Array, outputs: Array, first: int
) -> None:
    """The same for weights as they lie, whose width is a multiple of LANES.

    They are read once for each SWEEP of inputs, and the next ones arrive while these are in use.
    """
    (count, width), step = inputs.shape, outputs.shape[1]
    at_once = padded(SWEEP // width + 1, DOT_ROWS)
    for top in range(0, count, at_once):
        rows = min(at_once, count - top)
        pace = -(-DOT_LANES // -(-rows // DOT_ROWS))  # each tile fetches its share of what comes next
        for group in share(part, parts, (len(weights) + DOT_OUTPUTS - 1) // DOT_OUTPUTS):
            column = min(group * DOT_OUTPUTS, len(weights) - DOT_OUTPUTS)  # the last overlaps the one before
            w, ahead = at(weights, column * width), DOT_OUTPUTS * width + AHEAD
            for row in range(top, top + rows, DOT_ROWS):
                x, y = at(inputs, row * width), at(outputs, row * step + first + column)
                shape = min(DOT_ROWS, top + rows - row), width, step
                dot_tile(y, x, w, at(biases, column), shape, (ahead, pace))
                ahead += pace * DOT_OUTPUTS * (width // DOT_LANES)
