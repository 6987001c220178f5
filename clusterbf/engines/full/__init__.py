"""The full enumeration: every linear model of up to 62 terms, along a binary tree.

`kernel.full` has the arithmetic, and its module `arrays` says what nodes, blocks and batches are.

    search, order, planner   the incumbents, the order of the terms, and the cut into a `plan`
    pruning                  branch and bound near the root
    enumerator               the sums over a chunk, with `tree`, `stages` and `workspace`
    moments                  exact averages, with `lapack_fallback` and `truncation_bound`
    draws                    further draws from a finished run
    exact_fit                advice where a model fits exactly
"""
