"""Counts of the allowed models, and sums of a prior over them, without listing the models.

`generating_polynomial` states the method and is the only module that others need.
"""
