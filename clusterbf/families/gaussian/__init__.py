"""Coefficients, draws and predictions of the normal linear model."""
