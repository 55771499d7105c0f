"""Write, parse and replay traces."""
