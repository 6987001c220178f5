"""Exact enumeration by a fit of each model, for families that least squares does not serve."""
