"""Files to NumPy arrays and back. Nothing here imports JAX."""
