"""Exact enumeration by a separate fit of each model, for any family."""
