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
    "accuracy": "Accuracy of RL samples",
    "steps": "Steps of RL samples",
    "score": "Score of RL samples",
    "backtracks": "Backtracks of RL samples",
    "kl": "KL to the SFT model, a token",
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


def accuracy_against_steps(results: Sequence[Result], colours: Mapping[str, str]) -> Figure:
    def bars(value: float, interval: tuple[float, float]) -> dict[str, Any]:
        return {"symmetric": False, "array": [interval[1] - value], "arrayminus": [value - interval[0]]}

    data = [
        {
            "name": result.name,
            "x": [result.mean_steps],
            "y": [result.accuracy],
            "error_x": bars(result.mean_steps, result.mean_steps_ci),
            "error_y": bars(result.accuracy, result.accuracy_ci),
            "mode": "markers",
            "marker": {"size": 10, "color": colours[result.name]},
        }
        for result in results
    ]
    return _figure("Accuracy against mean steps", data, "mean steps", tickformat=".0%", range=[0, 1.03])


def solved_within(samples: Mapping[str, Sequence[Sample]], colours: Mapping[str, str]) -> Figure:
    longest = max(sample.steps for each in samples.values() for sample in each)
    data = []
    for name, each in samples.items():
        solved = np.bincount([s.steps for s in each if s.status == "correct"], minlength=longest + 1).cumsum()
        line = {"shape": "hv", "color": colours[name]}
        data.append(
            {"name": name, "y": (solved / len(each)).round(4).tolist(), "mode": "lines", "line": line}
        )
    return _figure("Share solved within a number of steps", data, "steps", tickformat=".0%", range=[0, 1.03])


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
