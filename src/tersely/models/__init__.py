"""Models that write responses. Only this file and `base` import without torch."""
