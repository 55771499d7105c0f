"""Sources, their formats and their columns: everything up to a record and its named cells."""

from tersely.data.tables.writing import require_format, write_records

__all__ = ["require_format", "write_records"]
