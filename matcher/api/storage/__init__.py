"""A fitted reference on disk: arrays, Arrow and JSON, never a pickle.

`saved_reference` writes a reference's rows (`frame_file`), options and fitted state (`object_graph`) to a directory
with a manifest (`index_directory`), and maps them back. The rows and options have a stable format. The state is a
cache, which is rebuilt from them when `code_checksum` shows that the code behind it has changed.
"""
