"""GMM and network kernels, and the model folder on disk."""
