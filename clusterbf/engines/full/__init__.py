"""The full walk over all models: its plan, its sums, and the kernel's host side."""
