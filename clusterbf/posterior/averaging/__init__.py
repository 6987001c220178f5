"""Model-averaged coefficients from a sample of models, for any family that gives their moments.

A coefficient's mean is its inclusion probability, which the run knows far better than any sample
does, times its mean given inclusion. Only the moments given inclusion are estimated here:

    horvitz_thompson  after an exact run, which knows every model's probability
    batch_means       after MCMC, and for the unlikely terms of a very wide problem
    collinear         the rare models with nearly collinear terms, which can hold most of a variance
    influential       a search for other models that do
    averages          the entry points, which choose among those
"""
