"""What an analysis is about, whichever engine visits its models: a `Problem`.

The notation throughout: n rows; the c0 fixed columns X0 (the intercept and the always terms), of
rank k0; the c candidate columns X, in p terms; and V, which is X with X0 projected out.

    reduction, large_reduction  from a Design to a `Regression`, the factor of [V y]
    cross_products              from XᵀX, Xᵀy and yᵀy to such a Design
    summary_statistics, ld      from z scores and an LD matrix to those, with any mismatch corrected
    shared_reduction            one reduction for many responses
    within_transformation       absorbed fixed effects
    rank, circuits, rounded_dependencies, large_dependencies   linear dependencies among columns
"""
