"""Charts as Plotly figures, in colours that suit a light page and a dark one."""

import html
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tersely.records import Result, Sample

Figure = dict[str, Any]

COLOURS = ("#8a8f98", "#e08a1e", "#2f7de1", "#1f9d6b", "#c252a8", "#d1493f", "#7b68d9", "#2aa3b8")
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

    data = [
        {
            "name": result.name,
            "x": [length],
            "y": [result.accuracy],
            "error_x": bars(length, getattr(result, f"mean_{unit}_ci")),
            "error_y": bars(result.accuracy, result.accuracy_ci),
            "mode": "markers",
            "marker": {"size": 10, "color": colours[result.name]},
        }
        for result in results
        for length in [getattr(result, f"mean_{unit}")]
    ]
    return _figure(f"Accuracy against mean {unit}", data, f"mean {unit}", tickformat=".0%", range=[0, 1.03])


def solved_within(samples: Mapping[str, Sequence[Sample]], colours: Mapping[str, str], unit: str) -> Figure:
    longest = max(getattr(sample, unit) for each in samples.values() for sample in each)
    data = []
    for name, each in samples.items():
        solved = np.bincount(
            [getattr(s, unit) for s in each if s.status == "correct"], minlength=longest + 1
        ).cumsum()
        line = {"shape": "hv", "color": colours[name]}
        data.append(
            {"name": name, "y": (solved / len(each)).round(4).tolist(), "mode": "lines", "line": line}
        )
    return _figure(f"Share solved within a number of {unit}", data, unit, tickformat=".0%", range=[0, 1.03])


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
