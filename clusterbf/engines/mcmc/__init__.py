"""Markov chain Monte Carlo over the models, for problems with too many to enumerate.

The target is π(γ) = B(γ) P(γ)/Z, for a model γ with the Bayes factor B and the prior probability P.
Each pair of priors gets 32 independent chains, whose between-chain variance gives every standard
error. They run in rounds, and in a long one each splits into subchains. A chain's transition kernel
is fixed within a round, and is adapted between rounds from the output of all the chains:

    round 0        a multi-start search for the posterior's modes
    round 1        warm-up
    from round 2   sampling, until the standard errors meet the precision or the budget is spent

One chain:  `chain` holds its state and steps it, by `clusterbf.kernel.mcmc`. `sampling` and
            `search` are what it does in a round.
All chains: `adaptation` plans the next round, with the moves that `moves` chooses and the work that
            `effort` and `length` allow. `convergence` says when to stop, and `record` forms the
            estimates.
Between:    `state` and `sums` have what passes between the two, and `job` carries it.
"""
