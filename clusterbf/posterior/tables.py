"""Tables of probabilities, for one pair of priors and for several side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf.errors import unknown
from clusterbf.posterior.credible_sets import CredibleSet
from clusterbf.posterior.records import Ranking
from clusterbf.posterior.view import View, label


def by_term(view: View, values: np.ndarray, name: str) -> pd.Series:
    return pd.Series(values, pd.Index(view.problem.terms, name="term"), name=name, copy=True)


def by_size(values: np.ndarray, name: str) -> pd.Series:
    return pd.Series(values, pd.RangeIndex(len(values), name="size"), name=name, copy=True)


def top_models(view: View) -> pd.DataFrame:
    top = view.require_top()
    table = {
        "terms": view.terms(top.models),
        "size": top.models.sizes,
        "probability": view.probability(top.score),
        "log_bayes_factor": top.log_bayes_factor,
    }
    return pd.DataFrame(table)


def credible_sets(view: View, sets: Sequence[CredibleSet]) -> pd.DataFrame:
    named = [(view.names_of(terms), *numbers) for terms, *numbers in sets]
    table = pd.DataFrame(named, columns=list(CredibleSet._fields))
    return table.astype({"probability": float, "min_correlation": float})


def compare(views: Sequence[View], what: str, count: int) -> pd.DataFrame:
    if what == "inclusion":
        columns = [by_term(view, view.posterior.inclusion, what) for view in views]
    elif what == "dimension":
        columns = [by_size(view.dimension, what) for view in views]
    elif what == "top_models":
        ranked = Ranking.joined([view.top[:count] for view in views]).distinct()
        index = pd.Index(map(label, views[0].terms(ranked.models)), name="model")
        columns = [pd.Series(view.probability(view.score(ranked)), index) for view in views]
    else:
        raise unknown("table", str(what), ["inclusion", "dimension", "top_models"])
    pairs = [view.names for view in views]
    return pd.concat(columns, axis=1, keys=pairs, names=["prior", "model_prior"])
