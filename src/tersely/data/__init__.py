"""Users' files in; run folders out."""
