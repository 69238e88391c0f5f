import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "cases"))
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "h100", "tiny", "cuda"])
def target(request):
    """Where a test's kernels run: this CPU, a simulated GPU, or a real one."""
    from support import Target

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return Target(request.param)
