"""A driver script to copy: `python jobs/driver.py [RESULT.h5]`.

It analyses the Crime data under two priors and two model priors, in one pass. To use a cluster,
give `fit` a Dask `client=`, or `backend="mpi"` and start the script with mpiexec.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import clusterbf as cbf


def main(out: str | None) -> None:
    crime = pd.read_csv(Path(__file__).parent / "data" / "uscrime.csv")
    logged = crime.columns.drop("So")
    crime[logged] = np.log(crime[logged])

    result = cbf.fit(
        "y ~ .",
        crime,
        prior=["robust", "zellner-siow"],
        model_prior=["scott-berger", "uniform"],
        out=out,  # checkpoints are kept beside it, and the same call resumes
    )

    print(result.summary())
    print("Median probability model under zellner-siow and uniform:")
    print(" + ".join(result.under(prior="zellner-siow", model_prior="uniform").median_model))
    print("Predicted log crime rates of the first three states:")
    print(result.predict(crime.head(3)))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
