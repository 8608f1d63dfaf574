"""All that touches the process: JAX's settings, the cache, threads, clusters and checkpoints."""
