"""Cox's proportional hazards regression, by Efron's partial likelihood.

`response` reads the survival times, and `risk_sets` arranges who is at risk at each event. `kernel`
has the compiled partial likelihood, from which `null_model` makes the working problem. Bayes
factors and draws are those of `families.glm`. `baseline` adds the baseline hazard to the draws,
and `posterior` averages survival curves over them.
"""
