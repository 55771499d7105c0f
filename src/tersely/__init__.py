"""Make a language model reason in fewer steps, and more accurately."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tersely.core.errors import InputError, Stopped

if TYPE_CHECKING:
    from tersely.api.assess import assess
    from tersely.api.audit import audit
    from tersely.api.eval import eval
    from tersely.api.export import export
    from tersely.api.grade import grade
    from tersely.api.report import report
    from tersely.api.serve import serve
    from tersely.api.solve import solve
    from tersely.api.traces import traces
    from tersely.api.train import train

CONCURRENCY = 16  # calls to a server at once, by default

__all__ = [
    "InputError",
    "Stopped",
    "assess",
    "audit",
    "eval",
    "export",
    "grade",
    "report",
    "serve",
    "solve",
    "traces",
    "train",
]


def __getattr__(name: str) -> Any:
    """Load a command's function on first use, which keeps `import tersely` and `--help` instant."""
    if name in __all__:
        return getattr(import_module(f"tersely.api.{name}"), name)
    raise AttributeError(f"module 'tersely' has no attribute {name!r}")


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the `audit` or `report` package must not hide the function of that name."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
