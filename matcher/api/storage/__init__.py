"""A fitted reference on disk: arrays, Arrow and JSON, never a pickle."""
