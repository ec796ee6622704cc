"""One name means one thing."""

import re
from collections import Counter

from tests.support import ROOT


def test_no_two_classes_share_a_name():
    sources = {
        path.resolve() for top in ("gpukmeans", "kernels") for path in (ROOT / top).rglob("*.py")
    }
    text = "".join(path.read_text("utf-8") for path in sources)
    counts = Counter(re.findall(r"^class _?(\w+)", text, re.M))
    assert counts["Clustering"] == 1
    assert [name for name, count in counts.items() if count > 1] == []
