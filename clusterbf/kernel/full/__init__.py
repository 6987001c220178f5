"""The kernel of the full enumeration."""
