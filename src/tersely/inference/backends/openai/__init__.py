"""An OpenAI-compatible server as a sampler."""
