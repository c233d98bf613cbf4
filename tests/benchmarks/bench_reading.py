"""The reader beside pandas, and how quickly a file past the limits is refused.

Each figure comes from a process of its own. Reading is timed after the imports, and a refusal is
the whole command. Time is processor time over all threads, and memory is the process's peak.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

FLAGS = "--label y --group sex --group race --members model_*"
READ = """
import sys, time, pandas
from fairens.intake.reader import load
start = time.process_time()
{call}
print(time.process_time() - start)
"""


def run(*arguments):
    """A Python process's output, its seconds and its GB."""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return output.strip(), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def write(folder):
    for rows in (100_000, 1_000_000):
        rng = np.random.default_rng(0)
        y = rng.integers(2, size=rows)
        table = {"id": np.arange(rows), "y": y, "sex": rng.choice(["female", "male"], rows)}
        table["race"] = rng.choice(list("abcde"), rows)
        for member in range(10):
            table[f"model_{member}"] = 1 / (1 + np.exp(1 - 2 * y + rng.normal(size=rows)))
        parquet.write_table(pa.table(table), folder / f"{rows}.parquet")
        plain = csv.WriteOptions(quoting_style="none")
        csv.write_csv(pa.table(table), folder / f"{rows}.csv", plain)
    column = np.zeros(60_000_000, np.int8)
    np.savez_compressed(folder / "rows.npz", y=column, sex=column, race=column, model_0=column)
    with gzip.open(folder / "line.csv.gz", "wb", 1) as stream:
        stream.write(b"y,sex,race,model_0\n")
        for _ in range(800):
            stream.write(b"1" * 10**6)


def measure(folder):
    print("| Rows | Format | pandas, only reading | fairens |\n|---|---|---|---|")
    for rows in (100_000, 1_000_000):
        for kind in ("parquet", "csv"):
            cells = []
            for call in (f"pandas.read_{kind}(sys.argv[1])", f"load(sys.argv[1], {FLAGS!r})"):
                seconds, _, peak = run("-c", READ.format(call=call), folder / f"{rows}.{kind}")
                cells.append(f"{float(seconds):.2f} s, {peak:.2f} GB")
            print(f"| {rows:,} | {kind} | {' | '.join(cells)} |")
    command = "import sys; from fairens.command.cli import main; sys.exit(main())"
    for name in ("rows.npz", "line.csv.gz"):
        line = ["audit", folder / name, *FLAGS.split(), "--tables-only", "--out", folder / "out"]
        said, seconds, peak = run("-c", command, *line)
        print(f"{seconds:.1f} s, {peak:.2f} GB: {said}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            run(__file__, scratch)  # apart, because a child's peak memory starts at its parent's
            measure(Path(scratch))
