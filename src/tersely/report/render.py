"""Fill a template in, as one page that needs no network."""

from pathlib import Path
from typing import Any

from tersely.data.atomic import write_text


def render(template: str, path: Path, **contents: Any) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # these are slow to import
    from plotly.offline import get_plotlyjs

    loader = PackageLoader("tersely.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    write_text(path, templates.get_template(template).render(plotly=get_plotlyjs(), **contents))
