"""What the engines share: sums by model size, the top K, draws and tables of Bayes factors."""
