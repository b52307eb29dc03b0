"""The examples, and every Python block of the manual, run as written."""

import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import cusps

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    output = capsys.readouterr().out
    assert "mean" in output or "Saved" in output
    for name in re.findall(r"Saved (\S+)", output):
        assert (tmp_path / name).stat().st_size > 1000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(BLOCK.findall(page.read_text())), {})


def test_the_readmes_first_command(tmp_path):
    command = re.search(r"\.venv/bin/(cusps .*)", (ROOT / "README.md").read_text())[1]
    subprocess.run([sys.executable, ROOT / "examples/engel_csv.py"], cwd=tmp_path, check=True)
    program, *arguments = shlex.split(command)
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True)
    assert "Converged" in (tmp_path / "results/report.html").read_text()


def test_ci_runs_the_readmes_test_command():
    command = next(
        line for line in (ROOT / "README.md").read_text().split("\n") if "pytest" in line
    )
    assert command in (ROOT / ".ci/run").read_text()


def test_every_public_name_is_listed_and_every_link_leads_somewhere():
    assert set(cusps.__all__) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for name, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / name).exists(), name
            if heading:
                text = (page.parent / name).read_text().lower().replace(" ", "-")
                assert f"#-{heading}\n" in text, heading


def test_every_public_signature_can_be_inspected():
    public = [getattr(cusps, name) for name in cusps.__all__]
    methods = [m for p in public if inspect.isclass(p) for _, m in inspect.getmembers(p)]
    functions = list(filter(inspect.isfunction, public + methods))
    assert len([inspect.signature(function) for function in functions]) > 50
