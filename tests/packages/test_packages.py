"""braze as users install it. These take minutes and download PyTorch, so only `./dev check-packages` runs them."""

import re
import sys
import zipfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from manual import PAGES, ROOT, check_example, examples, run

UV = Path(sys.executable).with_name("uv")
SYSTEM_LIBRARIES = r"(linux-vdso|ld-linux-x86-64|lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+))\.so"


@pytest.fixture
def wheel():
    (path,) = ROOT.glob("dist/*.whl")
    return path


@pytest.fixture
def python(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "environment")
    return tmp_path / "environment/bin/python"


def check_programs(python, folder, needing_torch):
    """With nothing on the path but the environment itself."""
    environment = {"PATH": str(python.parent), "HOME": str(folder)}
    chosen = [pair for page in PAGES for pair in examples(page) if ("import torch" in pair[0]) == needing_torch]
    assert chosen
    for program, documented in chosen:
        check_example(python, program, documented, folder, env=environment)
    return run("braze", "info", env=environment, cwd=folder)


def test_the_wheel_has_its_stubs_and_notices(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert ("-cp312-abi3-manylinux" in wheel.name) == (sys.version_info >= (3, 12))
    assert {"braze/py.typed", "braze/_native.pyi"} <= set(names)
    assert all(name.startswith("braze") for name in names)
    notice = (ROOT / "NOTICE.md").read_text()
    for licence in ["NOTICE.md", *re.findall(r"licenses/[\w.-]+", notice)]:
        assert any(name.endswith(f".dist-info/licenses/{licence}") for name in names)
    for library in re.findall(r"braze\.libs/(lib\w+)", " ".join(names)):
        assert f"`{library}`" in notice


@pytest.mark.parametrize("torch", ["torch==2.11.0", "torch"], ids=["oldest", "newest"])
def test_the_wheel_runs_by_itself(wheel, python, tmp_path, torch):
    run(UV, "pip", "install", "-p", python, wheel)
    (module,) = tmp_path.rglob("braze/_native*.so")
    assert all(str(tmp_path) in line or re.search(SYSTEM_LIBRARIES, line) for line in run("ldd", module).splitlines())
    assert "torch" not in check_programs(python, tmp_path, needing_torch=False).replace(str(tmp_path), "")
    run(UV, "pip", "install", "-p", python, torch)
    print(check_programs(python, tmp_path, needing_torch=True))


def test_pip_installs_from_git(python, tmp_path, monkeypatch):
    for setting in ("CC", "CXX", "LDFLAGS", "CMAKE_GENERATOR"):  # those of ./dev: a user has the defaults
        monkeypatch.delenv(setting, raising=False)
    run(python, "-m", "pip", "install", f"git+file://{ROOT}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}")
    check_programs(python, tmp_path, needing_torch=False)
    run(UV, "pip", "install", "-p", python, "torch==2.11.0")
    check_programs(python, tmp_path, needing_torch=True)
