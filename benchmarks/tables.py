"""The error on held-out flight lines of an airborne survey, against SciPy's interpolators.

python benchmarks/tables.py rio-magnetic.csv
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator, griddata

import undula


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--coordinates", nargs="+", default=["longitude", "latitude"])
    parser.add_argument("--variable", default="total_field_anomaly_nt")
    parser.add_argument("--line", default="line_number")
    parser.add_argument("--folds", type=int, default=3, help="each holds out a tenth of the lines")
    args = parser.parse_args()
    table = pd.read_csv(args.table)
    lines = np.random.default_rng(0).permutation(table[args.line].unique())
    for fold in range(args.folds):
        held = table[args.line].isin(lines[fold::10])
        print(f"fold {fold}: RMS error and seconds")
        compare(table[~held], table[held], args.coordinates, args.variable)


def compare(given: pd.DataFrame, held: pd.DataFrame, coordinates: list[str], name: str) -> None:
    """Only where all methods answer, as `griddata` stops at the points' hull."""
    means = given.groupby(coordinates, as_index=False)[name].mean()  # Repeats make RBFs singular.
    points, values, wanted = means[coordinates], means[name], held[coordinates].to_numpy()

    def fitted() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            given.to_csv(path := Path(folder, "given.csv"), index=False)
            (stored,) = undula.fit_files(path, coordinates=coordinates, variable=name).values()
            return undula.open(stored)(wanted)[:, 0]

    methods = {"Undula": fitted}
    for method in ("linear", "cubic"):
        methods[f"griddata, {method}"] = lambda m=method: griddata(points, values, wanted, m)
    for count in (50, 200):
        methods[f"RBF, {count} neighbours"] = lambda n=count: RBFInterpolator(points, values, n)(
            wanted
        )
    errors, seconds = {}, {}
    for method, run in methods.items():
        start = time.perf_counter()
        errors[method], seconds[method] = run() - held[name].to_numpy(), time.perf_counter() - start
    answered = np.isfinite(list(errors.values())).all(0)
    for method, error in errors.items():
        print(f"  {method:22}{np.sqrt(np.mean(error[answered] ** 2)):8.2f}{seconds[method]:8.1f}")


if __name__ == "__main__":
    main()
