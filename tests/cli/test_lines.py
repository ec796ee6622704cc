"""Every line of a text file ends up as a row, a reported skip or an error."""

import csv
import io
import re

import numpy as np
import pytest

ROWS = [f"{at % 7}.5,{at % 5},pipe" for at in range(1000)]


def cells(table, name):
    return [cell for batch in table.batches([name]) for cell in batch.cells[0].to_pylist()]


def table(changes=(), rows=ROWS, end="\n"):
    lines = ["x,y,name", *rows]
    for line, text in dict(changes).items():
        lines[line - 1] = text
    return end.join(lines) + end


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({101: '1.5,2,"big pipe'}, "line 101, character 7: an unclosed quote"),
        ({1001: '1.5,2,"big pipe'}, "line 1001, .*unclosed"),
        ({1: 'x,y,"name'}, "line 1, .*unclosed"),
        ({2: '"1.5,2,pipe'}, "line 2, .*unclosed"),
        ({101: '1.5,2,"big, long', 102: '1.5,2,"a b"'}, "line 101, .*unclosed"),
        ({101: '1.5,2,"big', 102: '1.5,2,12"'}, "line 101, .*look like rows.*--no-quotes"),
        ({101: '1.5,2,"big', 900: '1.5,2,12"'}, "line 101, .*look like rows"),
        ({5: '1.5,2,"two\nlines"', 101: '1.5,2,"', 110: '1.5,2,"'}, "line 102, .*look like rows"),
        ({500: "1.5,2,pi" + "\0" * 4096 + "pe"}, "line 500 holds NUL bytes"),
    ],
)
def test_a_fault_that_would_hide_rows_is_named(read, changes, message, end):
    with pytest.raises(ValueError, match=message):
        read(table(changes, end=end))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("rows", [3, 1000])
@pytest.mark.parametrize("cut", [0, 3])
def test_a_tail_of_zeros_is_named(read, rows, cut, encoding):
    text = table(rows=ROWS[:rows])
    with pytest.raises(ValueError, match=f"line {rows + 1 + (not cut)} holds NUL bytes"):
        read(text[: len(text) - cut].encode(encoding) + bytes(4096))


def test_the_user_can_say_what_quotes_do(read):
    content = table({101: '1.5,2,"big', 103: '1.5,2,12"'})
    assert [len(read(content, quotes=quotes)[0].X) for quotes in (True, False)] == [998, 1000]


@pytest.mark.parametrize("delimiter", [" ", "\t"])
@pytest.mark.parametrize(
    "words",
    [
        ("cat", '"hi', "sun", 'bye"'),
        ("cat", '"hi', 'bye"', "sun"),
        ('"', "cat", "#", "##ing"),
        ("cat", '"', '""', '"'),
        ("cat", '"a"', '"b', '"c'),
    ],
)
def test_a_quote_among_word_vectors_is_a_character(read, words, delimiter):
    vectors = [[0.5, 0.5], [5.5, 0.5], [5.5, 1.5], [9.5, 0.5]]
    lines = [f"{word} {x} {y}\n" for word, (x, y) in zip(words, vectors, strict=True)]
    features, _ = read("".join(lines).replace(" ", delimiter))
    assert features.X.tolist() == vectors
    assert cells(features.tables[0], "column 1") == list(words)
    assert "read quotes as ordinary characters" in features.tables[0].notes[0]


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("place", range(3))
def test_proper_cells_of_several_lines_stay_whole(read, delimiter, place):
    texts = ["12 Main St, Flat 5\nLeeds", 'said "no"\n\nand left\n', "a,b,c\nd,e,f", "1\n2\n3"]
    rows = [["x", "y"], *([at + 0.5, 9.25] for at in range(len(texts)))]
    for row, text in zip(rows, ["text", *texts], strict=True):
        row.insert(place, text)
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    (found,) = read(file.getvalue())[0].tables
    assert (cells(found, "text"), found.notes) == (texts, [])


def test_each_skipped_line_is_counted(read):
    changes = {2: ",,", 5: "# checked", 6: "", 7: ",,", 8: '1.5,2,"a\n\nb"', 9: "## 7.5"}
    features, _ = read(f"Title\n{table(changes)}Source: us\n\n")
    assert len(features.X) == 995
    assert features.tables[0].notes == [
        "skipped 1 line above the table",
        "skipped 'Source: us' below the table",
        "skipped 2 comment lines, such as '# checked'",
        "skipped 3 blank lines",
    ]


def test_random_quotes_lose_no_row_in_silence(read):
    rng, names = np.random.default_rng(0), ["a", "b", "c", '"a', 'b"', '"', '"c"', 'a"b', '""']
    outcomes = set()
    for _ in range(100):
        n, place, delimiter = rng.integers(2, 9), rng.integers(3), rng.choice([",", ";", "\t", " "])
        rows = [["x", "y"], *([f"{at}.5", "2.25"] for at in range(n))]
        for row, name in zip(rows, ["name", *rng.choice(names, n)], strict=True):
            row.insert(place, name)
        content = "".join(delimiter.join(row) + "\n" for row in rows)
        try:
            outcome = read(content)[0].X[:, 0].tolist() == [at + 0.5 for at in range(n)]
        except ValueError as error:
            outcome = re.search(r"line \d", str(error)) and "refused"
        assert outcome, content
        outcomes.add(outcome)
    assert outcomes == {True, "refused"}
