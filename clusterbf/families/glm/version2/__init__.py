"""What format version 2 has that version 3 lacks: a generalised linear model as a normal mixture.

Such a result has Li and Clyde's Bayes factors, from the Wald statistic T, and in each model a
normal posterior about the shrunk maximum likelihood estimate. It keeps those numbers. All the rest
of a version 2 file is laid out as in version 3.
"""
