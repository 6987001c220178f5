"""Wilkinson-Rogers formulas: their terms, and the values of the expressions in them."""
