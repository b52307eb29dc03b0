import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = {p.relative_to(ROOT / "src/cusps"): p.read_text() for p in ROOT.glob("src/cusps/**/*.py")}


def test_imports_point_down_the_documented_layers():
    layers = re.findall(r"^\| `(\w+)(?:/|\.py)`", (ROOT / "docs/internals.md").read_text(), re.M)
    layers = ["estimators", *layers, "precision", "files", "checks", "types", "errors", "__init__"]
    assert len(SOURCE) > 30
    for path, text in SOURCE.items():
        own = layers.index(path.parts[0].removesuffix(".py"))
        imported = re.findall(r"from cusps\.(\w+)", text)
        imported += ", ".join(re.findall(r"from cusps import (.*)", text)).split(", ")
        assert not set(imported) & set(layers[:own]), path


def test_private_interfaces_of_jax_are_in_one_file():
    private = r"jaxlib|jax\.(core|_src|extend|experimental|interpreters)|make_jaxpr|\.eqns|xla_"
    assert [str(path) for path, text in SOURCE.items() if re.search(private, text)] == [
        "backend.py"
    ]
