"""Tables of probabilities, for one pair of priors and for several side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clusterbf.errors import unknown
from clusterbf.results.top import Ranking
from clusterbf.results.view import View, label


def by_term(view: View, values: np.ndarray, name: str) -> pd.Series:
    return pd.Series(values, pd.Index(view.problem.terms, name="term"), name=name, copy=True)


def by_size(values: np.ndarray, name: str) -> pd.Series:
    return pd.Series(values, pd.RangeIndex(len(values), name="size"), name=name, copy=True)


def top_models(view: View) -> pd.DataFrame:
    top = view.require_top()
    table = {
        "terms": view.terms(top.model),
        "size": np.bitwise_count(top.model).astype(int),
        "probability": view.probability(top.score),
        "log_bayes_factor": top.log_bayes_factor,
    }
    return pd.DataFrame(table)


def probabilities(view: View, models: Ranking) -> np.ndarray:
    """The probabilities under `view` of models that were ranked under any pair."""
    effective = view.problem.effective_size(models.model)
    log_bayes_factor = view.prior.log_bayes_factor(models.rank, models.q, effective)
    return view.probability(log_bayes_factor + view.model_prior.log_probability(models.model))


def compare(views: Sequence[View], what: str, count: int) -> pd.DataFrame:
    if what == "inclusion":
        columns = [by_term(view, view.posterior.inclusion, what) for view in views]
    elif what == "dimension":
        columns = [by_size(view.posterior.dimension, what) for view in views]
    elif what == "top_models":
        models = _leaders(views, count)
        index = pd.Index(map(label, views[0].terms(models.model)), name="model")
        columns = [pd.Series(probabilities(view, models), index) for view in views]
    else:
        raise unknown("table", str(what), ["inclusion", "dimension", "top_models"])
    pairs = [view.names for view in views]
    return pd.concat(columns, axis=1, keys=pairs, names=["prior", "model_prior"])


def _leaders(views: Sequence[View], count: int) -> Ranking:
    """The first `count` models of each pair in turn, without repeats."""
    heads = [vars(view.top.take(slice(count))).values() for view in views]
    models = Ranking(*map(np.concatenate, zip(*heads, strict=True)))
    return models.take(np.sort(np.unique(models.model, return_index=True)[1]))
