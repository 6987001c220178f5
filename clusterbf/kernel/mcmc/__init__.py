"""The compiled inner loop of one Markov chain over the models.

`entries` has the transition kernel: Gibbs scans and Metropolis-Hastings steps. `moves` gives the
change in the log posterior that a move would make, from the least-squares fits of `cholesky` and
`gram_schmidt`, or from a family's own stage. `replacements` weighs all the terms that could take
the place of one. `arrays` defines what they read and write.
"""
