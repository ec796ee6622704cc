"""`describe`, against pandas' `groupby`, and how it prints."""

import html.parser

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpukmeans import fit_tree, plot, silhouette
from gpukmeans._algorithms.scores import profile
from gpukmeans._api import describing
from gpukmeans._api.projection import project
from gpukmeans._io.preparation import blocks
from tests.api.test_silhouette import textbook_silhouettes
from tests.io.test_preparation import COLUMNS, by_pandas, customers, fit


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 300)
    monkeypatch.setattr(profile, "FIRST_BLOCK_ROWS", 7)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.parametrize("missing", ["skip", "mean"])
def test_each_figure(missing):
    table = customers()
    result = fit(table, 3, table[:3], columns=COLUMNS, scale=True, missing=missing)
    found, labels = result.describe(table), result.labels[result.labels >= 0]
    rows = table[result.labels >= 0].assign(gold=lambda t: (t.plan == "gold")[t.plan.notna()])
    values = rows[["age", "income", "gold"]].astype(float)
    means = values.groupby(labels).mean()
    np.testing.assert_allclose(found.means[:, [0, 1, 3]], means, rtol=1e-13)
    np.testing.assert_allclose(found.overall_means[[0, 1, 3]], values.mean(), rtol=1e-13)
    differences = (means - values.mean()) / values.std(ddof=0)
    np.testing.assert_allclose(found.differences[:, :2], differences[["age", "income"]], atol=1e-9)
    np.testing.assert_allclose(found.shares, np.bincount(labels) / len(labels))

    scores = textbook_silhouettes(by_pandas(table, missing, True).to_numpy(), labels)
    np.testing.assert_allclose(found.silhouettes, pd.Series(scores).groupby(labels).mean())
    assert (found.silhouette, found.silhouette_rows) == (pytest.approx(scores.mean()), len(labels))
    assert found.typical_rows == [result.members(c)[:3].tolist() for c in range(3)]
    assert found.typical_ids == [[f"c{row}" for row in own] for own in found.typical_rows]


def test_the_printed_tables():
    table = pd.DataFrame(
        {
            "name": ["Ann", "Bo", "Cy", "Di", "Ed"],
            "age": [20, 22, 60, 62, 61],
            "shoe": [38, 42, 38, 42, 40],
            "plan": ["free", "free", "gold", "gold", "free"],
        }
    )
    found = fit(table, 2, table[1:3], columns=["age", "shoe", "plan"]).describe(table)
    assert found.distinctive == [["age", "plan=free"], ["age", "plan=gold"]]
    assert str(found).splitlines() == [
        "cluster  size  share  silhouette    age   shoe       plan",
        "      0     2    40%        0.89  21.00  40.00  free 100%",
        "      1     3    60%        0.91  61.00  40.00  gold  67%",
        "    all     5   100%        0.90  45.00  40.00  free  60%",
        "",
        "cluster  set apart by                            typical rows (name)",
        "      0  age -1.2 sd, plan=free 100% (all: 60%)  Ann, Bo",
        "      1  age +0.8 sd, plan=gold 67% (all: 40%)   Ed, Cy, Di",
    ]


def test_users_text_stays_text():
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

        def handle_data(self, data):
            texts.append(data)

    nasty, tags, texts = "<img src=x>\x1b[2J", set(), []
    table = pd.DataFrame({nasty: [nasty, nasty, "b", "b"], "id": [nasty + c for c in "abcd"]})
    found = fit(table, 2, table[1:3], columns=[nasty]).describe(table)
    Page().feed(found._repr_html_())
    assert tags == {"div", "table", "thead", "tbody", "tr", "th", "td"}
    assert "<img src=x>\\x1b[2J" in texts
    assert "\x1b" not in str(found)


def test_long_names_stay_apart_and_take_a_line_each():
    names = [
        f"How satisfied were you with our {it} in the last twelve months?" for it in "abcdefgh"
    ]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 8)), columns=names)
    lines = str(fit(table, 2).describe(table)).splitlines()
    assert lines[0].split() == ["cluster", "0", "1", "all"]
    assert all(f"our {it} in" in line for it, line in zip("abcdefgh", lines[4:12], strict=True))


def test_which_column_names_the_rows(tmp_path):
    table = pd.DataFrame({"x": [5.0, 1, 9], "store_id": 7, "town": ["p", "q", "r"]})
    result = fit(table, 1, columns="x")

    def named(X, **options):
        found = result.describe(X, **options)
        return found.id_column, *found.typical_ids

    assert named(table) == ("town", ["p", "q", "r"])
    assert named(table.assign(user_id=[30, 10, 20])) == ("user_id", [30, 10, 20])
    assert named(table[::-1]) == ("index", [0, 2, 1])
    assert named(table[["x", "store_id"]]) == named(table[["x"]].to_numpy()) == (None, [0, 1, 2])
    assert named(table, id_column="store_id") == ("store_id", [7, 7, 7])
    table[1:].to_csv(tmp_path / "a.csv", index=False)
    table[:1].to_parquet(tmp_path / "b.parquet")
    assert named([tmp_path / "a.csv", tmp_path / "b.parquet"]) == ("town", ["p", "q", "r"])
    with pytest.raises(ValueError, match="no column 'sku'"):
        named(table, id_column="sku")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_weights_and_sparse_rows(form):
    rng = np.random.default_rng(0)
    X, weights = rng.random((60, 4)).round(), rng.integers(4, size=60)
    result = fit(form(X), backend="cpu", sample_weight=weights)
    found = result.describe(form(X), sample_weight=weights)
    copies = X.repeat(weights, axis=0)
    np.testing.assert_allclose(found.means, result.centers, atol=1e-15)
    np.testing.assert_allclose(found.differences, (found.means - copies.mean(0)) / copies.std(0))


def test_many_rows_are_sampled_for_the_silhouettes(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1200, 2))
    X[:5] += 30
    result = fit(X, 3, X[4:7], backend="cpu")
    exact = result.describe(X)
    monkeypatch.setattr(describing, "MOST_SILHOUETTE_ROWS", 600)
    sampled = result.describe(X)
    np.testing.assert_allclose(sampled.silhouettes, exact.silhouettes, atol=0.06)  # 4 sd
    assert "estimated from 405 rows" in str(sampled)
    monkeypatch.setattr(describing, "MOST_SILHOUETTE_ROWS", 20)
    assert "silhouette" not in str(result.describe(X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_size_limits(metric):
    X = np.r_[np.ones((30, 2)), np.random.default_rng(0).normal(3, 2, (30, 2)), [[np.nan, 0]]]
    result = fit(X, 3, X[29:32], metric=metric, max_size=20, missing="skip")
    found = result.describe(X)
    assert found.sizes.tolist() == [20, 20, 20]
    assert found.typical_rows == [result.members(cluster)[:3].tolist() for cluster in range(3)]
    others = np.roll(X, 7, axis=0)
    assert (result.describe(others).sizes == np.bincount(result.predict(others) + 1)[1:]).all()


def test_the_fitted_rows_keep_labels_that_no_price_explains():
    X = np.repeat([[0.0, 0], [9, 9]], 6, axis=0)
    result = fit(X, 4, X[[0, 1, 6, 7]], max_size=3)
    assert not result.prices.any()
    assert result.describe(X).sizes.tolist() == [3, 3, 3, 3]
    assert silhouette(X, result) == silhouette(X, result.labels) == 0
    assert np.bincount(project(X, result, 100).labels).tolist() == [3, 3, 3, 3]


def test_levels_are_not_taken_for_a_clustering():
    X = np.random.default_rng(0).normal(size=(20, 2))
    tree = fit_tree(X, (2, 4), backend="numpy", random_state=0)
    for call in silhouette, plot.clusters:
        with pytest.raises(ValueError, match="a Clustering, not a Levels"):
            call(X, tree)


def test_empty_clusters_and_long_tables():
    X = np.random.default_rng(0).normal(size=(70, 40))
    result = fit(X, 60, X[:60])
    found = result.describe(X[:3])
    assert found.typical_rows[2:4] == [[2], []]
    assert np.isnan(found.means[3:]).all()
    assert "the 50 largest of 60 clusters" in str(found)
    assert "the 6 of 40 columns" in found._repr_html_()
    assert np.isnan(result.describe(X[:1]).silhouette)
    with pytest.raises(ValueError, match="no rows to describe"):
        result.describe(X[:0])
