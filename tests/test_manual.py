"""The manual says what the code does. Its Python examples run in `test_install.py`."""

import ast
import functools
import inspect
import re
import shlex

import pandas as pd
import pytest

import gpukmeans
from gpukmeans import _cli
from tests.support import ROOT

API = (ROOT / "docs" / "api.md").read_text("utf-8")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Public to the package's other modules, and not to users.
INTERNAL = {"Scores.of", "Scaling.scaled_rows", "plot.new_figure"}


def table(heading):
    """The rows of the table whose first column has this heading, as the names in each cell."""
    lines = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", API, re.M)[1].splitlines()
    return [[re.findall("`(.*?)`", cell) for cell in line.split("|")[1:-1]] for line in lines]


def resolve(name):
    return functools.reduce(getattr, name.split("."), gpukmeans)


def parameters(name):
    return [p for p in inspect.signature(resolve(name)).parameters.values() if p.name != "self"]


def calls(heading):
    return dict(re.fullmatch(r"([\w.]+)(\(.*\))", row[0][0]).groups() for row in table(heading))


def test_every_public_name_is_listed():
    public = {"KMeans", *gpukmeans.__all__}
    for owner in sorted(public):
        holder = resolve(owner)
        home = holder.__name__ if inspect.ismodule(holder) else holder.__module__
        public |= {
            f"{owner}.{name}"
            for name in vars(holder)
            if not re.match(r"_|set_\w+_request", name)
            and inspect.isroutine(member := getattr(holder, name))
            and getattr(member, "__module__", None) == home
        }
    listed = {*calls("Function"), *calls("Call"), *(row[0][0] for row in table("Class"))}
    assert listed == public - INTERNAL - {"plot", "datasets"}


@pytest.mark.parametrize(("name", "shown"), calls("Function").items())
def test_the_options_and_their_defaults(name, shown):
    listed = {
        option: ast.literal_eval(default[0]) if default else inspect.Parameter.empty
        for (option,), default, owners, _ in table("Parameter")
        if name in owners
    }
    assert listed == {p.name: p.default for p in parameters(name)}
    by_place = [p.name for p in parameters(name) if p.kind is not p.KEYWORD_ONLY]
    assert shown == f"({', '.join(by_place)}, *, ...)"


@pytest.mark.parametrize(("name", "shown"), calls("Call").items())
def test_the_other_signatures(name, shown):
    assert shown == str(
        inspect.Signature([p.replace(annotation=p.empty) for p in parameters(name)])
    )


def test_the_attributes():
    X, steps = gpukmeans.datasets.watermelon(), []
    choice = gpukmeans.choose_k(X, [2], backend="numpy", callback=steps.append)
    batch = gpukmeans.fit_batch([X], 2, backend="numpy")
    model = gpukmeans.KMeans(2, backend="numpy").fit(pd.DataFrame(X, columns=["a", "b"]))
    samples = [choice, choice.scores, batch, batch[0], steps[0], gpukmeans.Scaling([0], [1]), model]
    samples += [batch[0].describe(X), batch[0].predictor()]
    samples.append(gpukmeans.fit_tree(X, (2, 3), backend="numpy"))
    found = {
        type(sample).__name__: {
            name for name in dir(sample) if name[0] != "_" and not callable(getattr(sample, name))
        }
        for sample in samples
    }
    found["KMeans"] -= set(model.get_params())
    assert found == {name: set(attributes) for (name,), attributes, _ in table("Class")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if section:
            titles = re.findall("^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert section in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_customers_recipe_gives_one_answer_both_ways(tmp_path, monkeypatch, capsys):
    recipe = (ROOT / "docs" / "recipes.md").read_text("utf-8").split("\n## Segment")[1]
    recipe, names = recipe.split("\n## ")[0], {}
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", recipe, re.S)), names)
    capsys.readouterr()
    _cli.main(shlex.split(re.search("```sh\ngpukmeans (.*)", recipe)[1]))  # It exits if it fails.
    printed = capsys.readouterr()
    assert printed.err == ""
    result = names["result"]
    assert str(result.describe(names["customers"])) in printed.out
    assert gpukmeans.load("segments.model").columns == result.columns
    assert pd.read_csv("segments.csv")["cluster"].tolist() == result.labels.tolist()
