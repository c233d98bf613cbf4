import io
import subprocess
import tarfile

import pytest

RELEASES = ["0b29180", "97cc14f"]


@pytest.fixture(scope="session", params=RELEASES)
def release(request, root, tmp_path_factory):
    """A folder with the project as it was released. Its name starts with the commit."""
    try:
        archive = subprocess.run(
            ["git", "archive", request.param], cwd=root, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs the git history back to the release, {request.param}")
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
