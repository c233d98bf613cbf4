"""Time and peak memory to prepare generated 224×224 colour JPEGs from a zip.

The baseline decodes them with Pillow into a list, stacks it and saves it.
"""

import io
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fairens.datasets import images


def fairens(path):
    entries = images.scan(path)
    images.prepare("bench", entries, pd.DataFrame(index=range(len(entries))), 224, grey=False)


def baseline(path):
    with zipfile.ZipFile(path) as archive:
        decoded = [np.asarray(Image.open(archive.open(name))) for name in archive.namelist()]
    np.save(path.with_suffix(".npy"), np.stack(decoded))


def main():
    coarse = np.random.default_rng(0).integers(256, size=(14, 14, 3), dtype=np.uint8)
    Image.fromarray(coarse).resize((224, 224)).save(jpeg := io.BytesIO(), "JPEG")
    print(f"{'images':>7}  {'method':16}{'seconds':>8}{'peak MB':>9}")
    for count in (1_000, 4_000):
        with tempfile.TemporaryDirectory() as scratch:
            with zipfile.ZipFile(path := Path(scratch) / "images.zip", "w") as archive:
                for number in range(count):
                    archive.writestr(f"{number}.jpg", jpeg.getvalue())
            for label in ("baseline", "fairens", "fairens again"):
                print(f"{count:7,}  {label:16}", end="", flush=True)
                command = [sys.executable, __file__, label.split()[0], path]
                subprocess.run(command, env=os.environ | {"FAIRENS_CACHE": scratch}, check=True)


def one(method, path):
    start = time.perf_counter()
    {"fairens": fairens, "baseline": baseline}[method](Path(path))
    unit = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    print(f"{time.perf_counter() - start:8.2f}{peak:9.0f}")


if __name__ == "__main__":
    one(*sys.argv[1:]) if sys.argv[1:] else main()
