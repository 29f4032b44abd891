"""Domain-independent infrastructure: compiled kernels, threads, hashing and flat arrays."""
