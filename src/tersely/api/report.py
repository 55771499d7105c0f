"""`tersely report`."""

from pathlib import Path

from tersely.api.options import require_writable
from tersely.core.errors import InputError
from tersely.data.runs import Run
from tersely.report.report import is_report, write_report


def report(*runs: str | Path, out: str | Path | None = None) -> Path:
    """Write one offline page for the runs, and return its path.

    That is by default a single run's `report.html`, or `comparison.html` here for several.
    """
    folders = [Run(Path(run)) for run in dict.fromkeys(runs)]
    if not folders:
        raise InputError("name at least one run folder")
    for folder in folders:
        folder.summary()
    path = Path(out) if out else folders[0].report_path if len(folders) == 1 else Path("comparison.html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so {path} must end in .html")
    require_writable(path)
    if path.exists() and not is_report(path):
        raise InputError(f"{path} exists and is not a tersely report; choose another --out")
    write_report(folders, path)
    return path
