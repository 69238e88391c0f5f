"""Write docs/ops.md from the importer's table: python tests/cases/ops_page.py"""

import collections
import textwrap
from pathlib import Path

from braze._lowerings import DECOMPOSED, decompositions
from braze._lowerings.table import LOWERINGS
from opinfo import EXCEPTIONS

PAGE = Path(__file__).parents[2] / "docs/ops.md"
TEMPLATE = """# Ops

`python tests/cases/ops_page.py` writes this page from the importer's table.

These are the ops that braze fuses, by their names in ATen. Many functions, such as `linear`, `kl_div` or
`layer_norm`, are made of them before braze sees the graph. Any other op is a call into PyTorch, and so is a form of
these that no kernel can compute, such as a scatter that may add twice to one place. `braze.explain` says why.

{sections}
## How they are checked

PyTorch's OpInfo database has samples and error inputs for its ops. `python tests/cases/opinfo.py --all` runs every
sample of every fused op, with its gradients, on the CPU and in the simulator, and compares it with eager. Each
error input must raise. `--part 3/16` runs a share of the ops, and `./dev test` a seeded slice.

Random ops have tests of their own. Samples that PyTorch's tracing refuses or gets wrong without braze are counted
and left out. These differ from eager:

| Op | Reason |
|---|---|
{exceptions}
"""


def name_of(op):
    return str(op.overloadpacket).removeprefix("aten.")


def section(title, names):
    listed = ", ".join(f"`{name}`" for name in sorted(set(names), key=lambda name: (name.lstrip("_"), name)))
    return f"## {title}\n\n{textwrap.fill(listed, 116, break_on_hyphens=False)}\n"


def page():
    lowered = collections.defaultdict(list)
    for op, lowering in LOWERINGS.items():
        lowered[lowering.function.__module__.rpartition(".")[2].capitalize()].append(name_of(op))
    sections = [section(title, names) for title, names in sorted(lowered.items())]
    sections.append(section("Lists of tensors", [name for name in map(name_of, decompositions()) if "foreach" in name]))
    sections.append(section("Taken apart into the ops above", DECOMPOSED))
    exceptions = "\n".join(f"| {name} | {reason} |" for name, reason in EXCEPTIONS.items())
    return TEMPLATE.format(sections="\n".join(sections), exceptions=exceptions)


if __name__ == "__main__":
    PAGE.write_text(page())
