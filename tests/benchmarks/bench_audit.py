"""`fairens audit` and `fairens apply` from the shell, on simulated scores of ten members.

Each baseline is a Python process that only reads the same file with pandas. CPU is processor time
over all threads, and memory is the peak of the largest process.
Name parts to run only those. "large" has 10,000,000 rows and needs several GB.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FAIRENS = Path(sys.executable).with_name("fairens")
FLAGS = "--label outcome --group sex --group race --members model_* --resamples 1000"
PARTS = ("tables", "csv", "wide", "report", "large")


def simulate(path, rows):
    import numpy as np
    import pandas as pd
    import pyarrow
    import pyarrow.csv

    rng = np.random.default_rng(0)
    sex, race = rng.integers(2, size=rows), rng.choice(4, rows, p=[0.6, 0.2, 0.15, 0.05])
    logit = rng.normal(0.5 * sex - 0.2 * race, 1.5)
    table = pd.DataFrame({"id": range(rows), "outcome": rng.logistic(logit) > 0})
    table["sex"] = pd.Categorical.from_codes(sex, ["female", "male"])
    table["race"] = pd.Categorical.from_codes(race, list("abcd"))
    for member in range(10):
        table[f"model_{member}"] = 1 / (1 + np.exp(-rng.normal(logit, 0.6 + 0.4 * sex)))
    if path.suffix == ".parquet":
        table.to_parquet(path, row_group_size=500_000)
    else:  # every digit, as pandas would save it, but sooner
        plain = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pyarrow.table(table), path, plain)


def simulate_wide(path, rows):
    """100 groups and 12 classes."""
    import numpy as np
    import pandas as pd

    rng, classes = np.random.default_rng(0), list("abcdefghijkl")
    truth = rng.integers(12, size=rows)
    groups = [f"g{number}" for number in rng.integers(100, size=rows)]
    columns = {"outcome": np.array(classes)[truth], "place": groups}
    for member in range(10):
        odds = np.exp(2 * np.eye(12)[truth] + rng.normal(size=(rows, 12))).T
        columns |= {f"m{member}_{c}": p for c, p in zip(classes, odds / odds.sum(0), strict=True)}
    pd.DataFrame(columns).to_parquet(path)


def made(path, rows, make=simulate):
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
        pool.submit(make, path, rows).result()
    return path


def measure(rows, name, target, *command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    cpu = usage.ru_utime + usage.ru_stime
    print(
        f"{rows:>11,}  {name:<34}{seconds:>8.1f}{cpu:>7.1f}{gigabytes:>7.2f}  {target}", flush=True
    )
    return seconds, cpu


def tables(folder, rows, kind, target):
    """Time pandas' reading and then the audit, and print their ratio. Return the audit's time."""
    file = made(folder / f"scores.{kind}", rows)
    read = f"import pandas; pandas.read_{kind}({str(file)!r})"
    baseline = measure(rows, f"pandas, only reading {kind}", "", sys.executable, "-c", read)
    audit = [FAIRENS, "audit", file, *FLAGS.split(), "--out", folder / f"{kind}{rows}"]
    seconds, cpu = measure(rows, f"audit --tables-only, {kind}", target, *audit, "--tables-only")
    print(f"{'':>13}{'ratio to pandas':<34}{seconds / baseline[0]:>8.1f}{cpu / baseline[1]:>7.1f}")
    return seconds


def main(folder, parts):
    print(f"{'rows':>11}  {'':<34}{'seconds':>8}{'CPU':>7}{'GB':>7}  target")
    million = 1_000_000
    if parts & {"tables", "large"}:
        tenth = tables(folder, million // 10, "parquet", "")
        whole = tables(folder, million, "parquet", f"6 s, and {10 * tenth:.0f} s (10 ×)")
    if parts & {"tables", "csv"}:
        tables(folder, million, "csv", "3 × pandas")
    if "wide" in parts:
        file = made(folder / "wide.parquet", 12_000, simulate_wide)
        flags = ["--label", "outcome", "--group", "place", "--members", "m*", "--tables-only"]
        audit = [FAIRENS, "audit", file, *flags, "--out", folder / "wide"]
        measure(12_000, "the same, 100 groups × 12 classes", "1.5 GB", *audit)
    for rows in (10_000, million) if "report" in parts else ():
        file, out = made(folder / "scores.parquet", rows), folder / "report"
        audit = [FAIRENS, "audit", file, *FLAGS.split(), "--out", out]
        measure(rows, "audit, with the report", "45 s", *audit)
        apply = [FAIRENS, "apply", out / "rule_sex.json", file, "--key", "id"]
        measure(rows, "apply", "", *apply, "--out", folder / "out.parquet")
    if "large" in parts:
        tables(folder, 10 * million, "parquet", f"{10 * whole:.0f} s (10 ×)")


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), set(sys.argv[1:] or PARTS))
