"""The wheel, installed in a new environment and used from another folder."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

from fairens.command.cli import main


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def contents(wheel):
    with ZipFile(wheel) as archive:
        return set(archive.namelist())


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

    # The students' wheel has the same files, whether it is made from the clone or from this copy.
    assert main(["student", "from_clone", "--install"]) == 0
    run(command, "student", "from_copy", "--install")
    for other in tmp_path.glob("from_*/*.whl"):
        assert contents(other) == contents(wheel)
    assert len(list(tmp_path.glob("from_*/*.whl"))) == 2
    assert any("figures/pretrained/" in name for name in contents(wheel))

    run(command, "run", "05", "--profile", "smoke", "--out", ".")
    assert list(Path("figures").glob("*/*.png"))
    assert len(list(Path("notebooks").glob("*.ipynb"))) == len(list(root.glob("notebooks/*.py")))
    scores.to_csv("in.csv")
    run(
        command, *["audit", "in.csv", "--label=outcome", "--group=sex", "--members=m*", "--out=out"]
    )
    assert Path("out/report.html").exists() and Path("out/rule_sex.json").exists()
