"""The examples of the README and the manual, and running them."""

import doctest
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def examples(page, language="python"):
    """Each program that is followed by what it prints, with that."""
    return re.findall(rf"```{language}\n([^`]*)```\n\n```text\n([^`]*)```", (ROOT / page).read_text())


def run(*command, **settings):
    result = subprocess.run(command, capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_matches(printed, documented):
    assert doctest.OutputChecker().check_output(documented, printed, doctest.ELLIPSIS), printed


def check_example(python, program, documented, folder, **settings):
    (folder / "example.py").write_text(program)
    assert_matches(run(python, "example.py", cwd=folder, **settings), documented)
