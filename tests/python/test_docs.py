import re
import shlex
import shutil
import sys

import pytest
from braze import _native
from manual import PAGES, ROOT, assert_matches, blocks, check_example, examples, run


@pytest.mark.parametrize(
    ("program", "documented"),
    [pytest.param(*pair, id=f"{page.stem}-{i}") for page in PAGES for i, pair in enumerate(examples(page))],
)
def test_a_program_prints_what_the_page_says(program, documented, tmp_path):
    check_example(sys.executable, program, documented, tmp_path)


def test_the_readme_has_a_program():
    assert examples("README.md")


def test_the_documented_commands_print_what_the_page_says():
    (session,) = blocks("docs/command.md", "console")
    for entry in session.split("$ ")[1:]:
        command, documented = entry.split("\n", 1)
        assert_matches(run(sys.executable, "-m", *shlex.split(command), cwd=ROOT), documented)


def test_the_cpp_example_builds_outside_the_tree_from_an_install(tmp_path):
    ((program, documented),) = examples("docs/cpp.md", "cpp")
    assert program == (ROOT / "examples/cpp/softmax.cpp").read_text()
    run("cmake", "--install", ROOT / "build/dev", "--component", "cpp", "--prefix", tmp_path / "installed")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    assert not any(str(ROOT) in path.read_text() for path in prefix.rglob("*.cmake"))
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    run("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/softmax") == documented


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_documented_graph_text_parses_back():
    (text,) = blocks("docs/graphs.md", "text")
    assert str(_native.parse_graph(text)) == text


def test_the_demo_matches_eager():
    printed = run(sys.executable, ROOT / "examples/transformer_block.py")
    assert "5 library calls" in printed
    assert "matches eager" in printed
