"""One generic transformer pass for CPUs, on Numba kernels over a Transformers model's own weights.

Numba caches a kernel with its helpers inlined, and notices changes to the kernel's own file only.
After editing a helper in another file, delete this package's `__pycache__`.
"""
