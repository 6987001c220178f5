"""The posterior of a finished run, and the estimators that work for every family.

Throughout, γ is a model, B(γ) its Bayes factor against the null model, and π(γ) its posterior
probability. Its *score* is the unnormalised log posterior, log B(γ) + log P(γ). β stands for the
coefficients of the unit-length columns; `rescaling` takes them to the data's units.

    records, estimate           what a run leaves, and what an engine makes of that
    model_sets                  set operations on many models at once
    sample                      the weighted sample of models behind every Monte Carlo average
    fitter, moments             Bayes factors and moments of given models, which a family supplies
    neighbours, insertion       Rao-Blackwellisation; samples given an unlikely term's inclusion
    averaging/                  model-averaged coefficients from a sample, at the end of a run
    model_posterior, view       a run under one pair of priors, which a Result presents
    conditional                 the interface to what depends on the family
    coefficients, joint_inclusion, events, tables, model_signs      answers for any family
    mixture, quantiles, draws, new_rows, observed                   parts that families share

Nothing here imports a family, an engine or the kernel.
"""
