"""Charts as Plotly figures, in colours that suit a light page and a dark one."""

import html
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tersely.audit.findings import AuditRow, Findings, Point
from tersely.core.records import UNJUDGED
from tersely.core.results import Result, Sample
from tersely.report.tables import label

Figure = dict[str, Any]

COLOURS = ("#8a8f98", "#e08a1e", "#2f7de1", "#1f9d6b", "#c252a8", "#d1493f", "#7b68d9", "#2aa3b8")
SHARES = {"tickformat": ".0%", "range": [0, 1.03]}  # an axis
CURVES = {
    "loss": "Supervised loss",
    "accuracy": "Accuracy of training samples",
    "steps": "Steps of training samples",
    "tokens": "Tokens of training samples",
    "validation_accuracy": "Accuracy on validation",
    "validation_length": "Length on validation",
    "entropy": "Entropy, a token",
    "score": "Score of training samples",
    "backtracks": "Backtracks of training samples",
    "kl": "KL to the starting model, a token",
    "grad_norm": "Gradient norm, before clipping",
}


def palette(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), itertools.cycle(COLOURS)))


def _figure(title: str, data: list[dict[str, Any]], x: str, **y_axis: Any) -> Figure:
    axis = {"gridcolor": "rgba(128,128,128,.2)", "zeroline": False, "automargin": True}
    for series in data:
        series["name"] = html.escape(series["name"], quote=False)  # Plotly reads tags in names
    layout = {
        "xaxis": {**axis, "title": {"text": x}, "rangemode": "tozero"},
        "yaxis": axis | y_axis,
        "margin": {"l": 10, "r": 10, "t": 10, "b": 10},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": "#7d828b", "family": "system-ui, sans-serif"},
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    }
    return {"title": title, "data": data, "layout": layout}


def _line(name: str, x: Sequence[float], y: Sequence[float], colour: str, **style: Any) -> dict[str, Any]:
    mode = "lines" if len(x) > 1 else "markers"
    return {"name": name, "x": x, "y": y, "mode": mode, "line": {"color": colour, **style}}


def _bars(name: str, x: Sequence[Any], y: Sequence[float], colour: str) -> dict[str, Any]:
    return {"name": name, "type": "bar", "x": x, "y": y, "marker": {"color": colour}}


def accuracy_against_length(results: Sequence[Result], colours: Mapping[str, str], unit: str) -> Figure:
    def bars(value: float, interval: tuple[float, float]) -> dict[str, Any]:
        return {"symmetric": False, "array": [interval[1] - value], "arrayminus": [value - interval[0]]}

    key = "mean_" + unit.replace(" ", "_")
    data = [
        {
            "name": label(result),
            "x": [length],
            "y": [result.accuracy],
            "error_x": bars(length, getattr(result, f"{key}_ci")),
            "error_y": bars(result.accuracy, result.accuracy_ci),
            "mode": "markers",
            "marker": {"size": 10, "color": colours[result.name], "symbol": place // len(COLOURS)},
        }
        for place, result in enumerate(results)
        for length in [getattr(result, key)]
    ]
    return _figure(f"Accuracy against mean {unit}", data, f"mean {unit}", **SHARES)


def solved_within(samples: Mapping[str, Sequence[Sample]], colours: Mapping[str, str], unit: str) -> Figure:
    data = []
    for name, each in samples.items():
        solved = [getattr(s, unit) for s in each if s.status == "correct"]
        lengths, counts = np.unique(solved, return_counts=True)
        shares = (counts.cumsum() / sum(s.status not in UNJUDGED for s in each)).round(4).tolist()
        x = [0, *lengths.tolist(), max(getattr(s, unit) for s in each)]
        data.append(_line(name, x, [0, *shares, *(shares[-1:] or [0])], colours[name], shape="hv"))
    return _figure(f"Share solved within a number of {unit}", data, unit, **SHARES)


def training_curves(
    stages: Mapping[str, Sequence[dict[str, Any]]], colours: Mapping[str, str]
) -> list[Figure]:
    figures = []
    for key, title in CURVES.items():
        data = [
            _line(name, list(logged), list(logged.values()), colours[name], width=1.5)
            for name, rows in stages.items()
            if (logged := {row["update"]: row[key] for row in rows if key in row})
        ]
        if data:
            scale = {"type": "log", "dtick": "D2"} if key == "loss" else {}
            figures.append(_figure(title, data, "update", **scale))
    return figures


def budget_curves(curves: Mapping[str, Sequence[Point]], colours: Mapping[str, str]) -> Figure:
    data = [
        _line(name, [int(p.label) for p in points], [p.accuracy for p in points], colours[name], shape="hv")
        for name, points in curves.items()
    ]
    return _figure("Accuracy against a cap on thinking", data, "thinking tokens allowed", **SHARES)


def accuracy_by(title: str, bars: Mapping[str, Sequence[Point]], colours: Mapping[str, str]) -> Figure:
    data = []
    for name, points in bars.items():
        labels = [html.escape(point.label, quote=False) for point in points]
        series = _bars(name, labels, [point.accuracy for point in points], colours[name])
        data.append(series | {"text": [f"{point.tokens:,.0f} tokens" for point in points]})
    return _figure(title, data, "", **SHARES)


def sampling_curves(files: Sequence[Findings], colours: Mapping[str, str]) -> Figure:
    data, dashes = [], {"pass@k": "solid", "cons@k": "dash", "shortest": "dot"}
    for each in files:
        for way, shares in zip(dashes, (each.pass_at_k, each.cons_at_k, each.shortest_of_k), strict=True):
            if len(shares) > 1:
                name = f"{each.name} {way}" if len(files) > 1 else way
                data.append(_line(name, [*shares], [*shares.values()], colours[each.name], dash=dashes[way]))
    return _figure("Accuracy with k samples", data, "k", **SHARES)


def length_histogram(rows: Sequence[AuditRow], colours: Mapping[str, str]) -> Figure:
    edges, data = np.histogram_bin_edges([row.tokens for row in rows], 40), []
    for name in dict.fromkeys(row.file for row in rows):
        counts = np.histogram([row.tokens for row in rows if row.file == name], edges)[0].tolist()
        data.append(_bars(name, ((edges[1:] + edges[:-1]) / 2).tolist(), counts, colours[name]))
    return _figure("Traces by length", data, "tokens")
