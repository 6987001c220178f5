"""Rebuild Figures 5.1 to 5.5, and chapter 6's tables and figures, of A. Forte Deltell's thesis.

    python jobs/thesis.py FOLDER [curves] [hald] [crime] [ozone] [simulated]

With no part named it makes them all. Files take the thesis's numbers, and every example has all
six priors, where the thesis has three for the last two.
"""

import argparse
import re
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import clusterbf as cbf
from clusterbf import export, plots

JOBS = Path(__file__).resolve().parent
REFERENCE = JOBS.parent / "tests" / "reference"
# Each prior on g, and the thesis's label for it.
PRIORS = {
    "robust": "R1",
    "berger": "R2",
    "tess1": "TESS1",
    "tess2": "TESS2",
    "hyper-g-n": "Li",
    "zellner-siow": "JZS",
}
MODEL_PRIORS = ("uniform", "scott-berger")
DASHES = ("-", "--", "-.", ":")


class Example(NamedTuple):
    """How many top models an example keeps and lists, and its tables' and figures' numbers.

    A pair of tables is for the uniform and the Scott-Berger model prior: the thesis's PMD and PMSB.
    """

    kept: int | str
    listed: int
    model_tables: tuple[str, str]
    inclusion_tables: tuple[str, str]
    dimension_figure: str
    box_figure: str


EXAMPLES = {
    "hald": Example("all", 5, ("6.3a", "6.3b"), ("6.4a", "6.4b"), "6.1", "6.2"),
    "crime": Example("all", 15, ("6.6", "6.7"), ("6.8a", "6.8b"), "6.3", "6.4"),
    "ozone": Example(10_000, 25, ("6.10", "6.11"), ("6.12", "6.13"), "6.6", "6.7a"),
    "simulated": Example(10_000, 25, ("6.14", "6.15"), ("6.16", "6.17"), "6.8", "6.9"),
}


def grid(rows: int, columns: int, height: float) -> np.ndarray:
    figure = Figure((6 * columns, height * rows))
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.1)
    return figure.subplots(rows, columns, squeeze=False)


def save(axes: np.ndarray, folder: Path, number: str) -> None:
    axes[0, 0].figure.savefig(folder / f"figure-{number}.png", dpi=130)


def sensitivity_to_b(rho: float, q: float, values: np.ndarray) -> np.ndarray:
    """The robust prior's Bayes factor at each b in `values`, over that at b = 1 (equation 5.1).

    n = 100, k = 3 and a = 1/2, and `q` is the model's residual sum of squares over the null's.
    """
    first, *logs = (
        cbf.log_bayes_factor(f"robust(a=0.5, b={b}, rho={rho})", n=100, k=3, k0=1, q=q)
        for b in (1, *values)
    )
    return np.exp(np.array(logs) - first)


def plot_bayes_factors(ax: Axes, priors: list[str], n: int | None, expected: bool) -> None:
    """Plot the log10 Bayes factor against the number of columns k, for a model with no signal.

    There are `n` rows, or k + 2 if it is None. The ratio Q of residual sums of squares is 1, or if
    `expected` its mean under the null model, (n - k - 1)/(n - 1).
    """
    ks = np.r_[1:20, 20 : n - 20 : 10, n - 20 : n - 1] if n else np.arange(1, 101)
    for prior in priors:
        logs = []
        for k in ks:
            rows = n or k + 2
            q = (rows - k - 1) / (rows - 1) if expected else 1.0
            logs.append(cbf.log_bayes_factor(prior, n=rows, k=k, k0=1, q=q))
        style = ["robust", "hyper-g-n", "berger", "zellner-siow"].index(prior)
        ax.plot(ks, np.array(logs) / np.log(10), f"C{style}{DASHES[style]}", label=PRIORS[prior])
    at = "Q = E[Q | null model]" if expected else "Q = 1"
    ax.set(title=f"n = {n or 'k + 2'}, {at}", xlabel="k", ylabel="log10 B")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def curves(folder: Path) -> None:
    """Figures 5.1 to 5.3, on the sensitivity to b, and 5.4 and 5.5, on the penalty for size."""
    scenarios = {
        "5.1": (1, 0.95, 0.92, 0.9),
        "5.2": (0.8, 0.6, 0.4, 0.2),
        "5.3": (0.05, 0.01, 0.005, 0.001),
    }
    b = np.r_[1:90:2, 90:100.1:0.5]
    for number, ratios in scenarios.items():
        axes = grid(2, 1, 3.2)
        for ax, (name, rho) in zip(axes.flat, {"1/2": 1 / 2, "2/3": 2 / 3}.items(), strict=True):
            for q, dashes in zip(ratios, DASHES, strict=True):
                ax.plot(b, sensitivity_to_b(rho, q, b), dashes, label=f"Q = {q}")
            ax.set(title=f"ρ = {name}, n = 100, k = 3", xlabel="b", ylabel="B(b) / B(1)")
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        save(axes, folder, number)
    for number, expected in (("5.4", True), ("5.5", False)):
        axes = grid(2, 2, 3.4)
        for (left, right), n in zip(axes, (1000, None), strict=True):
            plot_bayes_factors(left, ["robust", "berger", "hyper-g-n", "zellner-siow"], n, expected)
            plot_bayes_factors(right, ["robust", "hyper-g-n"], n, expected)
        save(axes, folder, number)


def analyse(name: str, folder: Path) -> cbf.Result:
    """Enumerate an example's models under all six priors on g and both model priors."""
    job = tomllib.loads((JOBS / f"{name}.toml").read_text(encoding="utf-8"))
    return cbf.fit(
        job["formula"],
        JOBS / job["data"],
        prior=list(PRIORS),
        model_prior=list(MODEL_PRIORS),
        top=EXAMPLES[name].kept,
        out=folder / f"{name}.h5",
    )


def bare(text: str) -> str:
    """Terms as the reference files spell them: M for log(M), and vh^2 for I(vh^2)."""
    return re.sub(r"\b(?:log|I)\(`?(.*?)`?\)", r"\1", text)


def tables(result: cbf.Result, example: Example) -> dict[str, pd.DataFrame]:
    """The top models' probabilities and the inclusion probabilities, by the table's number."""
    made = {}
    for side, model_prior in enumerate(MODEL_PRIORS):
        seen = result.under(prior="robust", model_prior=model_prior)
        models, inclusion = (
            table.xs(model_prior, axis=1, level="model_prior")[list(PRIORS)]
            .rename(columns=PRIORS)
            .rename(bare)
            for table in (seen.compare("top_models", example.listed), seen.compare("inclusion"))
        )
        top = seen.top_models.head(example.listed)
        models = models.head(example.listed).assign(size=top["size"].to_numpy())
        if example.kept == "all":
            other = MODEL_PRIORS[1 - side]
            ranking = list(seen.under(model_prior=other).top_models["terms"])
            models[f"{('PMSB', 'PMD')[side]} rank"] = [
                ranking.index(terms) + 1 for terms in top["terms"]
            ]
        made[example.model_tables[side]] = models
        made[example.inclusion_tables[side]] = inclusion
    return made


def figures(result: cbf.Result, name: str, folder: Path) -> None:
    """The posterior of the model's size, and the spread of probability over the top models."""
    example = EXAMPLES[name]
    sides = [result.under(prior="robust", model_prior=each) for each in MODEL_PRIORS]
    axes = grid(2, 2, 4.2)
    for (above, below), seen in zip(axes.T, sides, strict=True):
        plots.dimension(seen, above)
        plots.dimension(seen, below, cumulative=True)
    save(axes, folder, example.dimension_figure)

    panels = [(example.box_figure, 3.6, plots.model_probabilities, {"same_models": True})]
    if name == "crime":
        panels.append(("6.5", 6.5, plots.models_needed, {}))
    if name == "ozone":
        panels.append(("6.7b", 3.6, plots.model_probabilities, {}))
    for number, height, plot, options in panels:
        axes = grid(1, 2, height)
        for ax, seen in zip(axes.flat, sides, strict=True):
            plot(seen, ax, **options)
        save(axes, folder, number)


def beside_printed(made: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each printed probability that the reference files hold for these tables, and ours."""
    small = pd.read_csv(REFERENCE / "thesis_tables.csv", dtype={"table": str})
    ozone = pd.read_csv(REFERENCE / "ozone27.csv")
    ozone["table"] = ozone["model_prior"].map({"uniform": "6.12", "scott-berger": "6.13"})
    printed = pd.concat(
        [
            small.rename(columns={"value": "printed"}),
            ozone.rename(columns={"term": "terms", "printed_in_thesis": "printed"}),
        ]
    )
    printed = printed.loc[printed["table"].isin(made), ["table", "prior", "terms", "printed"]]
    printed["ours"] = [
        made[row.table].loc[row.terms.replace(" ", " + "), PRIORS[row.prior]]
        for row in printed.itertuples()
    ]
    return printed


def chapter_six(name: str, folder: Path) -> None:
    """Write an example's tables and figures, and compare them with those that were printed."""
    result = analyse(name, folder)
    made = tables(result, EXAMPLES[name])
    for number, table in made.items():
        export.to_csv(table, folder / f"table-{number}.csv")
        export.to_latex(table, folder / f"table-{number}.tex", decimals=4)
    figures(result, name, folder)
    both = beside_printed(made)
    if len(both):
        export.to_csv(both, folder / f"{name}-beside-printed.csv")
        largest = (both["ours"] - both["printed"]).abs().max()
        print(f"{name}: {len(both)} printed probabilities, largest difference {largest:.5f}")


def main() -> None:
    known = ["curves", *EXAMPLES]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("parts", nargs="*", default=known, help=f"of {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part {', '.join(unknown)}: choose from {', '.join(known)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        if part == "curves":
            curves(arguments.folder)
        else:
            chapter_six(part, arguments.folder)
    print(f"The tables and figures are in {arguments.folder}")


if __name__ == "__main__":
    main()
