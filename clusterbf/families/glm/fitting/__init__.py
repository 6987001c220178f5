"""What needs the rows: Bayes factors and posterior draws, by `clusterbf.kernel.glm`."""
