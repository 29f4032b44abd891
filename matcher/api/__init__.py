"""The public functions and classes, which `matcher` exports.

Each takes tables and keywords, runs a job of `resolution`, and returns tables of the input's library. `training`
adapts the model to a user's labels, `storage` saves a fitted reference, and `judge` asks a language model about
uncertain pairs.
"""
