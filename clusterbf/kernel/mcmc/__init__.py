"""The sampler's kernel: one chain over the models."""
