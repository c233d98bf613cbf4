import re

import pytest


@pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")
def test_the_examples_run(root, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(root / "data")
    monkeypatch.chdir(tmp_path)
    page = (root / "docs" / "postprocessing.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["search"].best_score_ > 0.75 and (tmp_path / "frontier.png").exists()
