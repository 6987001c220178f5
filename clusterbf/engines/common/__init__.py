"""What the engines share. Each exact one adds only a plan and an enumerator.

plan, enumerator   the two interfaces: the cut into chunks, and the sums over one chunk
partial, job       those sums with their merge, and the Job that takes them to a Result
estimate, top      from the sums to probabilities and ranked models
channels           which pairs of priors share their sums
incumbents         forward selection, and lower bounds from the models that it finds
exponential_race   posterior draws that are made within an enumeration
indices, sizes     models as the bits of integers; bounds on a model's columns
weight_tables      piecewise polynomials for log Bayes factors, which the sampler uses too
windows            rational approximations to Bayes factors
packing            jobs and partials as checkpoints, for the sampler too
"""
