import re
import subprocess
import sys
from pathlib import Path

from braze import _native
from support import run_python

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_program_prints_what_it_says():
    assert run_python(blocks("README.md", "python")[0]) == blocks("README.md", "text")[0]


def test_the_documented_graph_text_parses_back():
    (text,) = blocks("docs/graphs.md", "text")
    assert str(_native.parse_graph(text)) == text


def test_the_demo_matches_eager():
    demo = subprocess.run(
        [sys.executable, ROOT / "examples/transformer_block.py"], capture_output=True, text=True, check=True
    )
    assert "5 library calls" in demo.stdout
    assert "matches eager" in demo.stdout
