"""From a table and a formula, or from arrays, to the response and the design matrix.

`build.py` and `arrays.py` make a `Design`. Its `Coding` records how each column was made, and is
stored with the result, so that `new_rows.py` can make the same columns for prediction. `formula/`
parses and evaluates formulas, and `effects/` has the fixed effects.
"""
