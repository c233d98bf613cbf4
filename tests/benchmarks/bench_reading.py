"""The reader beside pandas, and how soon a file past the limits is refused (the target is 5 s).

Each figure comes from a process of its own. Reading is timed after the imports, and a refusal is
the whole command. Time is processor time over all threads, and memory is the process's peak.
Name "reading" or "limits" to run only that part.
"""

import gzip
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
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


def write_too_large(folder):
    used = ["y", "sex", "race", "model_0"]
    column = np.zeros(100_000_000, np.int8)
    parquet.write_table(pa.table(dict.fromkeys(used, column)), folder / "rows.parquet")
    with (
        (folder / "rows.csv").open("wb") as plain,
        gzip.open(folder / "rows.csv.gz", "wb", 1) as packed,
    ):
        for stream in (plain, packed):
            stream.write(b"y,sex,race,model_0\n")
            stream.writelines([b"1,f,a,0.5\n" * 10**6] * 100)
    for name, count in {"columns": 260_000, "members": 16_000}.items():
        names = used + [f"model_{i}" for i in range(1, count - 3)]
        lines = [",".join(names), *[",".join("1" * count)] * 20]
        (folder / f"{name}.csv").write_text("\n".join(lines))
        cells = pa.table([pa.array(np.ones(20))] * count, names)
        parquet.write_table(cells, folder / f"{name}.parquet")
        np.savez(
            folder / f"{name}.npz",
            **dict.fromkeys(used[:3], column[:20]),
            model_=np.ones((count, 20)),
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [names, *[[1] * count] * 20]:
        sheet.append(row)
    book.save(folder / "members.xlsx")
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


def refuse(folder):
    command = "import sys; from fairens.command.cli import main; sys.exit(main())"
    for file in sorted(folder.iterdir()):
        line = ["audit", file, *FLAGS.split(), "--tables-only", "--out", folder / "out"]
        said, seconds, peak = run("-c", command, *line)
        print(f"{file.name:<16}{seconds:5.1f} s, {peak:.2f} GB: {said.replace(str(file), 'It')}")


if __name__ == "__main__":
    parts = {"reading": (write, measure), "limits": (write_too_large, refuse)}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
                pool.submit(parts[part][0], Path(scratch)).result()
            parts[part][1](Path(scratch))
