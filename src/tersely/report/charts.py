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
        lengths, counts = np.unique(
            [getattr(s, unit) for s in each if s.status == "correct"], return_counts=True
        )
        shares = (counts.cumsum() / sum(s.status not in UNJUDGED for s in each)).round(4).tolist()
        x, y = (
            [0, *lengths.tolist(), max(getattr(s, unit) for s in each)],
            [0, *shares, *(shares[-1:] or [0])],
        )
        data.append(
            {"name": name, "x": x, "y": y, "mode": "lines", "line": {"shape": "hv", "color": colours[name]}}
        )
    return _figure(f"Share solved within a number of {unit}", data, unit, **SHARES)


def training_curves(
    stages: Mapping[str, Sequence[dict[str, Any]]], colours: Mapping[str, str]
) -> list[Figure]:
    figures = []
    for key, title in CURVES.items():
        data = [
            {
                "name": name,
                "x": [row["update"] for row in logged],
                "y": [row[key] for row in logged],
                "mode": "lines" if len(logged) > 1 else "markers",
                "line": {"color": colours[name], "width": 1.5},
            }
            for name, rows in stages.items()
            if (logged := [row for row in rows if key in row])
        ]
        if data:
            scale = {"type": "log", "dtick": "D2"} if key == "loss" else {}
            figures.append(_figure(title, data, "update", **scale))
    return figures


def budget_curves(curves: Mapping[str, Sequence[Point]], colours: Mapping[str, str]) -> Figure:
    data = [
        {
            "name": name,
            "x": [int(point.label) for point in points],
            "y": [point.accuracy for point in points],
            "mode": "lines" if len(points) > 1 else "markers",
            "line": {"shape": "hv", "color": colours[name]},
        }
        for name, points in curves.items()
    ]
    return _figure("Accuracy against a cap on thinking", data, "thinking tokens allowed", **SHARES)


def accuracy_by(title: str, bars: Mapping[str, Sequence[Point]], colours: Mapping[str, str]) -> Figure:
    data = [
        {
            "name": name,
            "type": "bar",
            "x": [html.escape(point.label, quote=False) for point in points],
            "y": [point.accuracy for point in points],
            "text": [f"{point.tokens:,.0f} tokens" for point in points],
            "marker": {"color": colours[name]},
        }
        for name, points in bars.items()
    ]
    return _figure(title, data, "", **SHARES)


def sampling_curves(files: Sequence[Findings], colours: Mapping[str, str]) -> Figure:
    ways = (
        ("pass@k", "pass_at_k", "solid"),
        ("cons@k", "cons_at_k", "dash"),
        ("shortest", "shortest_of_k", "dot"),
    )
    data = [
        {
            "name": f"{each.name} {way}" if len(files) > 1 else way,
            "x": list(shares),
            "y": list(shares.values()),
            "line": {"color": colours[each.name], "dash": dash},
        }
        for each in files
        for way, key, dash in ways
        if len(shares := getattr(each, key)) > 1
    ]
    return _figure("Accuracy with k samples", data, "k", **SHARES)


def length_histogram(rows: Sequence[AuditRow], colours: Mapping[str, str]) -> Figure:
    edges, data = np.histogram_bin_edges([row.tokens for row in rows], 40), []
    for name in dict.fromkeys(row.file for row in rows):
        counts = np.histogram([row.tokens for row in rows if row.file == name], edges)[0].tolist()
        middles = ((edges[1:] + edges[:-1]) / 2).tolist()
        data.append(
            {"name": name, "type": "bar", "x": middles, "y": counts, "marker": {"color": colours[name]}}
        )
    return _figure("Traces by length", data, "tokens")
