"""From a table and a formula to the design matrix."""
