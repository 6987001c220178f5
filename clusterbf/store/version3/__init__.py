"""Format version 3: every attribute and dataset, by name. docs/file-format.md describes them."""
