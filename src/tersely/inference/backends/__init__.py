"""What does the sampling: the CPU kernels, Transformers, vLLM, or a server."""
