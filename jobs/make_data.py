"""Write the data files that are derived: `python jobs/make_data.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import linregress

DATA = Path(__file__).parent / "data"


def complete_ozone() -> pd.DataFrame:
    """The 203 days with no missing value in any of the 13 columns, even those that no job uses."""
    return pd.read_csv(DATA / "ozone.csv", dtype=str).dropna()


def simulated() -> pd.DataFrame:
    """Kuo and Mallick's design, as in section 6.4.4 of the thesis: n = 60 and p = 30.

    X_j = X*_j + Z, all standard normal; β is ten 0s, ten 1s and ten 2s; the noise has variance 4.
    """
    random = np.random.RandomState(2011)  # NumPy keeps this generator's stream fixed
    columns = random.standard_normal((60, 30)) + random.standard_normal((60, 1))
    y = columns @ np.repeat([0.0, 1.0, 2.0], 10) + 2 * random.standard_normal(60)
    return pd.DataFrame(columns, columns=[f"x{j}" for j in range(1, 31)]).assign(y=y).round(6)


def genotypes(people: int, random: np.random.RandomState) -> np.ndarray:
    """Allele counts at 60 variants. A haplotype is a Markov chain, which seldom changes allele."""
    chance = np.resize([0.5, 0.02, 0.002, 0.01, 0.001, 0.002, 0.03, 0.001, 0.004, 0.06], 60)
    haplotypes = (random.random_sample((2, people, 60)) < chance).cumsum(axis=2) % 2
    return np.abs(haplotypes.sum(axis=0) - np.resize([0, 0, 2, 0, 2, 0, 0], 60))


def write_regions(folder: Path, n: int = 20_000) -> None:
    """Region a has the study's own LD, b that of a reference panel, and c a flipped allele."""
    folder.mkdir(exist_ok=True)
    for chromosome, name in enumerate("abc", 1):
        random = np.random.RandomState(chromosome)
        X = genotypes(n, random)
        y = X[:, [14, 44]] @ [0.09, -0.08] + random.standard_normal(n)
        fits = pd.DataFrame(linregress(column, y) for column in X.T)
        fits.loc[17, "slope"] *= -1 if name == "c" else 1
        table = {
            "rsid": [f"rs{chromosome}{j:02}" for j in range(1, 61)],
            "chromosome": chromosome,
            "position": 1_000_000 + random.randint(100, 900, 60).cumsum(),
            "allele1": "A",
            "allele2": "G",
            "maf": 0.5 - np.abs(X.mean(axis=0) / 2 - 0.5),
            "beta": fits["slope"],
            "se": fits["stderr"],
        }
        pd.DataFrame(table).to_csv(folder / f"{name}.z", sep=" ", index=False, float_format="%.6g")
        ld = np.corrcoef((genotypes(500, random) if name == "b" else X).T)
        np.savetxt(folder / f"{name}.ld", ld, "%.5f")
    rows = "".join(f"{name},{name}.z,{name}.ld\n" for name in "abc")
    (folder / "regions.csv").write_text(f"name,data,ld\n{rows}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DATA
    complete_ozone().to_csv(folder / "ozone_complete.csv", index=False)
    simulated().to_csv(folder / "simulated.csv", index=False)
    write_regions(folder / "regions")
