"""All that a stored result is asked, through documented names alone, as plain JSON values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import clusterbf as cbf

HERE = Path(__file__).parent
NEW_MODEL_PRIOR = "beta-binomial(2, 3)"


def rows():
    return pd.read_csv(HERE / "rows.csv")


def rows_of_every_family():
    """`rows` with responses for each family, and noise x1 to x505. RandomState never changes."""
    data, random = rows(), np.random.RandomState(0)
    signal = (data.a - data.a.mean()) / data.a.std() - 0.6 * (data.b - data.b.mean()) / data.b.std()
    chance, trials = 1 / (1 + np.exp(-1.5 * signal)), 3 + data.index % 5
    yes, successes = random.binomial(1, chance), random.binomial(trials, chance)
    responses = {
        "yes": np.where(yes, "yes", "no"),
        "successes": successes,
        "failures": trials - successes,
        "yes_if_hi": np.where(data.f == "hi", 1, yes),
        "large_a": (data.a > data.a.median()).astype(int),
        "events": random.poisson(data.w * np.exp(0.5 + 0.5 * signal)),
        "overdispersed": random.poisson(random.gamma(1, np.exp(2 + 0.5 * signal))),
    }
    noise = pd.DataFrame(random.normal(size=(len(data), 505)).round(2), columns=range(1, 506))
    return data.assign(**responses).join(noise.add_prefix("x"))


def plain(table):
    """With every digit, and None for NaN."""
    split = table.astype(float).to_dict("split")
    return json.loads(json.dumps(split), parse_constant=lambda _: None)


def numbered(table):
    return plain(table.reset_index(drop=True).set_axis(range(table.shape[1]), axis=1))


def shortened(value):
    """JSON values, less all but the first 12 entries of lists, and of dictionaries by term."""
    if isinstance(value, dict):
        kept = list(value)[: 12 if "x12" in value else None]
        return {key: shortened(value[key]) for key in kept}
    return list(map(shortened, value[:12])) if isinstance(value, list) else value


def assert_alike(found, said, where="answers"):
    """A later release may add keys, and round differently."""
    if isinstance(said, dict):
        for key, value in said.items():
            assert_alike(found[key], value, f"{where}/{key}")
    elif isinstance(said, list):
        assert len(found) == len(said), where
        for i, (one, other) in enumerate(zip(found, said, strict=True)):
            assert_alike(one, other, f"{where}/{i}")
    else:
        close = pytest.approx(said, rel=1e-8, abs=1e-12) if isinstance(said, float) else said
        assert found == close, where


def attempt(question):
    try:
        return question()
    except cbf.InputError:
        return "refused"


def answers(result):
    new = rows().head(4)
    weights = result.settings["weights"] or None

    def predictions(model):
        return plain(result.predict(new, model, weights=weights, count=200, seed=1))

    def draws(seen):
        drawn = seen.draws(12, seed=2)
        return [plain(pd.DataFrame(t)) for t in (drawn.models, drawn.sigma, drawn.coefficients)]

    def under():
        return result.under(model_prior=NEW_MODEL_PRIOR, tolerance=0.5).to_dict()["posteriors"][0]

    def draws_of_the_last_pair():
        return plain(result.under(*result.pairs[-1]).draws(12, seed=2).coefficients)

    questions = {
        "json": result.to_dict,
        "summary": lambda: result.summary().splitlines(),
        "covariance": lambda: plain(result.covariance),
        "jointness": lambda: plain(result.jointness),
        "top models compared": lambda: numbered(result.compare("top_models", 3)),
        "averaged predictions": lambda: predictions("average"),
        "median predictions": lambda: predictions("median"),
        "best predictions": lambda: predictions("best"),
        "draws": lambda: draws(result),
        "draws of the last pair": draws_of_the_last_pair,
        "intervals": lambda: plain(result.intervals(0.9, count=200)),
        "under": under,
    }
    return {name: attempt(question) for name, question in questions.items()}


def numbers(result, data):
    """The answer to every question, with no wording. Large tables keep their first columns."""
    new, terms = data.head(4), list(result.terms[:2])
    weights = result.settings["weights"] or None
    drawing = {"count": 200, "seed": 1}

    def corner(table):
        return plain(pd.DataFrame(table).iloc[:12, :12])

    def document():
        return {key: shortened(value) for key, value in result.to_dict().items() if key != "notes"}

    def draws(shown):
        drawn = shown.draws(12, seed=2)
        return [corner(t) for t in (drawn.models, drawn.g, drawn.sigma, drawn.coefficients)]

    def under(shown):
        return [corner(shown.inclusion), corner(shown.dimension), shown.log_normalizer]

    def density():
        axes = cbf.plots.density(result, result.terms[0], Figure().subplots())
        return [line.get_xydata()[::20].tolist() for line in axes.lines]

    questions = {
        "json": document,
        "coefficients": lambda: corner(result.coefficients),
        "r_squared": lambda: result.r_squared,
        "ratios": lambda: corner(result.ratios(0.9)),
        "probability of the best": lambda: result.probability(result.top_models["terms"].iloc[0]),
        "probability of the null": lambda: result.probability("1"),
        "probability": lambda: result.probability(terms),
        "any_of": lambda: result.any_of(result.terms[1:4]),
        "inclusion compared": lambda: corner(result.compare("inclusion").T.reset_index(drop=True)),
        "dimension compared": lambda: corner(result.compare("dimension").T.reset_index(drop=True)),
        "top models compared": lambda: numbered(result.compare("top_models", 3)),
        "under": lambda: under(result.under(model_prior=NEW_MODEL_PRIOR, tolerance=0.5)),
        "under the last pair": lambda: under(result.under(*result.pairs[-1])),
        "draws": lambda: draws(result),
        "draws of the last pair": lambda: draws(result.under(*result.pairs[-1])),
        "intervals": lambda: corner(result.intervals(0.9, **drawing)),
        "intervals if in": lambda: corner(result.intervals(given_inclusion=True, **drawing)),
        "fitted": lambda: corner(result.fitted(data)),
        "residuals": lambda: corner(result.residuals(data)),
        "density": density,
    }
    by_pair = "covariance", "joint_inclusion", "conditional_inclusion", "jointness", "jointness_dw"
    for name in by_pair:
        questions[name] = lambda name=name: corner(getattr(result, name))
        questions[f"{name}_of"] = lambda name=name: corner(getattr(result, f"{name}_of")(terms))
    for model in "average", "median", "best":
        given = {"model": model, "weights": weights, **drawing}
        questions[f"{model} score"] = lambda given=given: corner(result.score(new, **given))
        for scale in "response", "link":
            questions[f"{model} predictions of the {scale}"] = lambda given=given, scale=scale: (
                corner(result.predict(new, scale=scale, **given))
            )
    return {name: attempt(question) for name, question in questions.items()}
