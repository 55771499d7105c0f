"""Decoding on the CPU kernels."""
