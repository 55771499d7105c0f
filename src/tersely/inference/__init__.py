"""Sampling: one asynchronous interface, and the backends behind it."""
