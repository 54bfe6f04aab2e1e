"""The operators of neural networks: `relax.nn` and `relax.image`."""
