"""Numerical kernels, compiled by numba: arrays in, arrays out.

There is a folder for each engine or family that has compiled code, and `common` for what they
share. A kernel imports nothing of clusterbf outside this package, because the files that it imports
name its entry in the cache (`common.loading`).
"""
