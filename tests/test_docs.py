import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("page", "result"), [("README.md", "model"), ("docs/samplers.md", "chains"), ("docs/estimators.md", "fit")]
)
def test_the_first_example_of_a_page_runs(page, result, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert result in names
