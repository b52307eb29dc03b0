import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down_the_documented_layers():
    layers = re.findall(r"^\| `(\w+)/`", (ROOT / "docs/internals.md").read_text(), re.M)
    files = list(ROOT.glob("src/cusps/*/**/*.py"))
    assert len(files) > 30
    for path in files:
        own = layers.index(path.relative_to(ROOT / "src/cusps").parts[0])
        imported = set(re.findall(r"from cusps\.(\w+)", path.read_text()))
        assert not imported & set(layers[:own]), path
