"""Accuracy against a cost, with intervals, as an SVG for the docs."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullFormatter, PercentFormatter, ScalarFormatter

from tersely.core.results import Result
from tersely.report.charts import COLOURS

MARKERS = "osD^"


def draw(panels: Mapping[str, Mapping[str, Result]], unit: str, path: Path, log: bool = False) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tersely", "font.size": 9})
    figure, axes = plt.subplots(
        1, len(panels), figsize=(10, 4.7 if log else 3), layout="constrained", sharey=True, sharex=log
    )
    styles = {
        name: at for at, name in enumerate(dict.fromkeys(name for own in panels.values() for name in own))
    }
    handles = {}
    for axis, (title, results) in zip(axes, panels.items(), strict=True):
        for name, result in results.items():
            x, y, at = getattr(result, "mean_" + unit.replace(" ", "_")), result.accuracy, styles[name]
            spread = [[y - result.accuracy_ci[0]], [result.accuracy_ci[1] - y]]
            marker, colour = MARKERS[at // len(COLOURS)], COLOURS[at % len(COLOURS)]
            handles[name] = axis.errorbar(x, y, spread, fmt=marker, color=colour)
        axis.set(title=title, xlabel=f"mean {unit}", ylim=(0, 1.03), xscale="log" if log else "linear")
        axis.set_xlim((15, 1500) if log else (0, 1.2 * axis.get_xlim()[1]))
        axis.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axis.yaxis.set_major_formatter(PercentFormatter(1))
        axis.grid(alpha=0.25)
    axes[0].set_ylabel("accuracy")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
