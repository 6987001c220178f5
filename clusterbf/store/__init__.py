"""The result file, with a module for each format version."""
