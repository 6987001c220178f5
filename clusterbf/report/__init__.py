"""A result as text, JSON, exported tables, figures and a report."""
