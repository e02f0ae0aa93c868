"""Fast, functional generative models and differentiable ops in JAX."""
