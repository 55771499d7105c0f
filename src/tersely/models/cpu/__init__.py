"""One generic transformer pass for CPUs, on Numba kernels over a Transformers model's own weights."""
