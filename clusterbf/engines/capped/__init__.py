"""The capped enumeration: every linear model of up to `max_size` terms, for any number of terms.

`kernel.capped` has the arithmetic, and its module `arrays` says what heads, tails and batches are.
"""
