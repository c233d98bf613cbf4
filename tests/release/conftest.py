import io
import subprocess
import tarfile

import pytest

RELEASED = "0b29180"


@pytest.fixture(scope="session")
def release(root, tmp_path_factory):
    """A folder with the project as it was released."""
    try:
        archive = subprocess.run(
            ["git", "archive", RELEASED], cwd=root, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs the git history back to the release, {RELEASED}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
