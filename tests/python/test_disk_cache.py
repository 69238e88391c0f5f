import braze
import pytest
import torch
from support import needs_gpu, run_python

PROGRAM = """import torch, braze
fn = torch.compile(lambda x, y: (x.sin().sum(), y.cos()), backend="braze")
total, _ = fn(torch.zeros(5, device="{0}") + 1, torch.zeros(3, device="{0}"))
print(round(total.item(), 3), braze.stats()["kernels_compiled"], braze.stats()["kernels_read_from_disk"])"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_warm_process_compiles_only_what_was_damaged(device, tmp_path):
    assert run_python(PROGRAM.format(device)).split() == ["4.207", "2", "0"]
    folder = tmp_path / "cache" / "kernels"
    assert folder.stat().st_mode & 0o077 == 0
    entry, _ = folder.glob("llvmcache-*")
    entry.write_bytes(entry.read_bytes()[:-9] + b"\xff" * 9)
    assert run_python(PROGRAM.format(device)).split() == ["4.207", "1", "1"]
    assert run_python(PROGRAM.format(device)).split() == ["4.207", "0", "2"]


@pytest.mark.parametrize(("flaw", "length"), [("writable by others", 1013), ("not a folder", 1019)])
def test_a_cache_that_cannot_be_trusted_or_made_is_not_used(flaw, length, tmp_path):
    if flaw == "not a folder":
        (tmp_path / "cache").write_text("")
    else:
        (tmp_path / "cache" / "kernels").mkdir(parents=True)
        (tmp_path / "cache" / "kernels").chmod(0o777)
    compiled = braze.stats()["kernels_compiled"]
    assert torch.compile(lambda x: x.atan().sum(), backend="braze")(torch.zeros(length)) == 0
    assert braze.stats()["kernels_compiled"] == compiled + 1
    assert not list(tmp_path.rglob("llvmcache*"))
