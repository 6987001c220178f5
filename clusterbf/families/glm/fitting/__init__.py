"""Bayes factors and posterior draws, which need the rows, by `clusterbf.kernel.glm`."""
