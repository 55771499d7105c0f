"""Where logged reasoning was wasted."""
