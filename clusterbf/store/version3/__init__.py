"""Format version 3: every dataset, by name. docs/reference/file-format.md describes them."""
