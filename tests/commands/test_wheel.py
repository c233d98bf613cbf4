"""The wheel, installed in a new environment and used from another folder."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_installed_wheel_runs_and_audits(root, scores, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=root)
    venv.create("env", symlinks=os.name == "posix")
    folders = sysconfig.get_paths("venv", vars={"base": tmp_path / "env"})
    suffix = sysconfig.get_config_var("EXE")
    python, command = (Path(folders["scripts"], name + suffix) for name in ("python", "fairens"))
    [wheel], packages = tmp_path.glob("*.whl"), Path(folders["purelib"])
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # Borrow the dependencies, to stay offline. This does not expose the clone's editable install.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    carried = Path(run(python, "-c", "from fairens.paths import bundled; print(bundled())"))
    assert carried.is_relative_to(packages)
    needed = [
        *root.glob("data/*/*.*"),
        *root.glob("docs/*.md"),
        *root.glob("notebooks/*.py"),
        *root.glob("figures/faces/*.csv"),
    ]
    assert [path for path in needed if not (carried / path.relative_to(root)).is_file()] == []

    run(command, "run", "08")
    assert Path("figures/audit/summary.csv").exists()
    assert len(list(Path("notebooks").glob("*.ipynb"))) == len(list(root.glob("notebooks/*.py")))
    scores.to_csv("in.csv")
    run(
        command, *["audit", "in.csv", "--label=outcome", "--group=sex", "--members=m*", "--out=out"]
    )
    assert Path("out/report.html").exists() and Path("out/rule_sex.json").exists()
