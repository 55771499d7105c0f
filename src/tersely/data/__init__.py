"""Users' files in; run folders out."""

from tersely.data.tables.sources import Source, source_digest, source_files, source_name

__all__ = ["Source", "source_digest", "source_files", "source_name"]
