"""Infrastructure that knows nothing about companies. Every stage is built from these parts.

Data moves between stages as flat NumPy and Arrow arrays (`arrays`), in which a string is identified by a 64-bit hash
(`hashing`). A stage splits its rows into chunks for a thread pool (`parallel`), and each chunk runs a compiled kernel
that releases the GIL (`jit`). `mapped_files`, `resources` and `table_cache` load saved indexes and built-in files.
"""
