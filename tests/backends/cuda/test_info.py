"""`gpukmeans info` where there is a GPU."""

import re

from gpukmeans._cli import main


def test_info_names_the_card(cupy, capsys):
    main(["info"])
    assert re.search(r"^cuda:0 +works: .+ \(sm_\w+\), .+ free$", capsys.readouterr().out, re.M)
