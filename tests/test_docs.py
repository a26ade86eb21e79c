import inspect
import re
from pathlib import Path

import pytest

import estimators
import multiscale
import samplers

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    "README.md": "model",
    "docs/denoising.md": "estimate",
    "docs/diffusion.md": "draws",
    "docs/samplers.md": "chains",
    "docs/estimators.md": "fit",
}


@pytest.mark.parametrize(("page", "result"), EXAMPLES.items())
def test_the_first_example_of_a_page_runs(page, result, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert result in names


@pytest.mark.parametrize("package", [multiscale, multiscale.denoisers, multiscale.fields, samplers, estimators])
def test_every_public_name_has_a_docstring(package):
    assert [name for name in package.__all__ if not inspect.getdoc(getattr(package, name))] == []


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "experiments/README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
