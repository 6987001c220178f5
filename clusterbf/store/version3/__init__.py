"""Format version 3, whose reader also opens version 2.

Every dataset is named here, and not taken from a class's fields, so that a change to a class cannot
silently change the format. Each `pack_` function makes a nested dictionary for an HDF5 group, and
its `unpack_` function is the inverse. docs/reference/file-format.md describes the datasets.
"""
