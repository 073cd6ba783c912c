"""The manual's pages on layers, training, transfer learning and results run, and leave nothing out."""

import re
from pathlib import Path

import pytest

import convlet as cl
from convlet.training.options import OPTIONS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("layers.md", cl.layers.__all__),
        ("training.md", OPTIONS),
        ("transfer-learning.md", ["with_classes", "with_head"]),
        ("results.md", [*cl.Result._fields[1:], "with_threshold"]),
    ],
)
def test_page(page, names, tmp_path, monkeypatch):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}" not in text and name != "Layer"] == []
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
