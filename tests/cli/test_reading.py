"""Text files as people save them give the numbers of a clean one, or name what is in the way."""

import csv
import io
import re

import numpy as np
import pytest

CLEAN = "name,height,income\nAda,1.75,52000.5\nBo,-1.62,1234567.25\nCy,1.8,900\nDi,0.5,7.25\n"
VALUES = [[1.75, 52000.5], [-1.62, 1234567.25], [1.8, 900], [0.5, 7.25]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
R_TABLE = re.sub(r"([A-Za-z]+)", r'"\1"', CLEAN.replace("name,", "").replace(",", " "))

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("\n", " \n "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas between tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("52000.5", '"52,000.5"').replace(
        "1234567.25", '"1,234,567.25"'
    ),
    "lakhs": CLEAN.replace("1234567.25", '"12,34,567.25"'),
    "thousands points": EUROPEAN.replace("52000", "52.000").replace("1234567", "1.234.567"),
    "thousands spaces": EUROPEAN.replace("52000", "52\xa0000").replace("1234567", "1 234 567"),
    "dollars": CLEAN.replace("52000.5", '"$52,000.50"').replace("900", "$900"),
    "euros": EUROPEAN.replace(",25", ",25 €"),
    "exponents": CLEAN.replace("900", "9.0E+02").replace("0.5,", "+.5,"),
    "a typeset minus": CLEAN.replace("-", "−"),
    "a minus behind": CLEAN.replace("-1.62", "1.62-"),
    "brackets for minus": CLEAN.replace("-1.62", "(1.62)"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("Bo", "\n,,\n  \nBo") + ",,\n\n",
    "all quoted": re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": re.sub(r",([^,\n]+)", r', "\1"', CLEAN),
    "delimiters in text": CLEAN.replace("Ada", '"A, d\n""a"""').replace("Bo", "B;o;b"),
    "a title": "Survey 2024\n\n" + CLEAN,
    "a title with a comma": "Survey, second wave\n" + CLEAN,
    "a title with two": "Survey, second wave, adults\n\n" + CLEAN,
    "a padded title": "Survey,,\n,,\n" + CLEAN,
    "export details": "Year,2024,\nSource,census,\n" + CLEAN,
    "comments": "# made by, say, a script\n" + CLEAN.replace("Cy", "# checked\nCy"),
    "Excel's sep line": "sep=;\n" + EUROPEAN,
    "group names": "who,measured,\n" + CLEAN,
    "units": f"{HEADER}\n,m,EUR\n{BODY}",
    "dashes for units": f"{HEADER}\n,-,-\n{BODY}",
    "means": CLEAN + "Average:,0.61,\n",
    "totals": CLEAN + "Total,2.43,1287475\n",
    "a footer": CLEAN + "\nSource: the census of 2020\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a trailing comma on the header": f"{HEADER},\n{BODY}",
    "R's row names": CLEAN.replace("name,", "").replace(",", "\t"),
    "R's write.table": R_TABLE,
    "R's write.table with commas": R_TABLE.replace(" ", ","),
    "R's write.table with no quotes": R_TABLE.replace('"', ""),
    "R's numbered rows": re.sub(r'"[A-D]\w+"', lambda name: f'"{ord(name[0][1]) ** 2}"', R_TABLE),
    "doubled tabs": CLEAN.replace(",", "\t").replace("Ada", "Ada\t").replace("\t9", "\t\t\t9"),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_table(read, form):
    features, _ = read(SAME[form])
    assert (features.names, features.X.tolist()) == (["height", "income"], VALUES)
    assert features.complete.all()


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *((codec, "密度") for codec in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le")),
        *(("utf-16-be", "größe"), ("latin-1", "größe"), ("cp1252", "prix en €")),
    ],
)
def test_encodings(read, encoding, name):
    features, left_out = read(CLEAN.replace("height", name).encode(encoding))
    assert (features.names, features.X.tolist()) == ([name, "income"], VALUES)
    assert left_out == {"name": "text"}


@pytest.mark.parametrize(("encoding", "name"), [("shift_jis", "身長"), ("cp1251", "рост")])
def test_another_encoding_gives_the_numbers_and_can_be_named(read, encoding, name):
    content = CLEAN.replace("height", name).encode(encoding)
    assert read(content)[0].X.tolist() == VALUES
    assert read(content, encoding=encoding)[0].names[0] == name


UNNAMED = ["column 1", "column 2"]


@pytest.mark.parametrize(
    ("content", "hints", "names", "values"),
    [
        ("573,63;243,54\n1,5;2,25\n", {}, UNNAMED, [[573.63, 243.54], [1.5, 2.25]]),
        ("A;x;y;1,5\nB;x;y;2,5\n", {}, ["column 4"], [[1.5], [2.5]]),
        ("a;b,1.5\nc;d,2.5\n", {}, ["column 2"], [[1.5], [2.5]]),
        ("Title\n1.5,2\n3,4\n", {}, UNNAMED, [[1.5, 2], [3, 4]]),
        ("# x y\n1.5e+00 2.0e+00\n3.0e+00 4.0e+00\n", {}, UNNAMED, [[1.5, 2], [3, 4]]),
        ("10 200\n30 400\n", {}, UNNAMED, [[10, 200], [30, 400]]),
        ("1,5\n2,25\n", {}, UNNAMED, [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", {"decimal": ","}, ["column 1"], [[1.5], [2.25]]),
        ("1,5\n2\n", {}, ["column 1"], [[1.5], [2]]),
        ("x\n1,5\n2,25\n", {}, ["x"], [[1.5], [2.25]]),
        ("body mass\n3\n\n4.5\n", {}, ["body mass"], [[3], [4.5]]),
        ("x,y\n1,5\n", {}, ["x", "y"], [[1, 5]]),
        ("x,x\n1,5\n", {}, ["x", "x (2)"], [[1, 5]]),
        ("x,y\n12%,1\n7.5%,2\n", {}, ["x", "y"], [[12, 1], [7.5, 2]]),
        ("0,1\n0.5,2.5\n3.5,1.5\n", {}, ["0", "1"], [[0.5, 2.5], [3.5, 1.5]]),
        (",0,1\n0,9,2\n1,3,7\n2,4,4\n", {}, ["0", "1"], [[9, 2], [3, 7], [4, 4]]),
        ("land,2019,2020\nA,5,6\nB,9,8\n", {}, ["2019", "2020"], [[5, 6], [9, 8]]),
        ("age,2019\n31,6\n25,8\n", {}, ["age", "2019"], [[31, 6], [25, 8]]),
        ("1990,2020\n1985,2001\n", {}, UNNAMED, [[1990, 2020], [1985, 2001]]),
        ("f,x\nBP,9\nEni,4\nTotal,2\n", {}, ["x"], [[9], [4], [2]]),
        (
            "x\tlist\n5\t[10.5, 20.5, 30.5]\n7\t[1.5, 2.5, 3.5]\n",
            {},
            [f"list[{at}]" for at in range(3)],
            [[10.5, 20.5, 30.5], [1.5, 2.5, 3.5]],
        ),
        ("7,3\n1.5,2\n", {"header": True}, ["7", "3"], [[1.5, 2]]),
        ("a,9\nx,y\n1.5,2\n", {"skip": 1}, ["x", "y"], [[1.5, 2]]),
        ("x;y\n1.234;0,5\n900;2\n", {}, ["x", "y"], [[1234, 0.5], [900, 2]]),
        ("x;y\n1.234;0.5\n900;2\n", {}, ["x", "y"], [[1.234, 0.5], [900, 2]]),
        ("x;y\n1.234;5\n", {"decimal": ","}, ["x", "y"], [[1234, 5]]),
        ('x,y\n"1,234",5\n', {"decimal": "."}, ["x", "y"], [[1234, 5]]),
        ("x,y\n1.234,5\n", {}, ["x", "y"], [[1.234, 5]]),
        ("x:y\n1:5\n", {"delimiter": ":"}, ["x", "y"], [[1, 5]]),
    ],
)
def test_headers_and_marks(read, content, hints, names, values):
    features, _ = read(content, **hints)
    assert (features.names, features.X.tolist()) == (names, values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER + "\n", "no rows"),
        (CLEAN.replace("1.8", "about 2"), "line 4, column 'height': 'about 2' is not a number"),
        (CLEAN.replace("1.75", "#DIV/0!"), "line 2, column 'height': '#DIV/0!'.*--missing"),
        (BODY.replace("1.75", "tall"), "line 1, column 'column 2': 'tall'"),
        ("x\n1\nabout 3\n4\n", "line 3, column 'x': 'about 3'"),
        ("T\n\n" + CLEAN.replace("Ada", '"A\nda"').replace("Cy,1.8", ",,\nCy,x"), "line 8, "),
        (CLEAN + CLEAN, "line 6, column 'height': 'height'"),
        (CLEAN.replace("1.8", "inf"), "line 4, column 'height': inf is too large"),
        (CLEAN.replace("1.8", '"1,8"'), "line 4.*does not fit the decimal mark"),
        (EUROPEAN.replace("1,8", "1.8"), "line 4.*does not fit the decimal mark"),
        ("x;y\n1.234;5\n900;2\n", "line 2, column 'x': '1.234' could.*--decimal"),
        ("x\ty\n1.234\t5\n900\t2\n", "--decimal"),
        ('x,y\n"1,234",5\n900,2\n', "--decimal"),
        ("x,y\n12%,1\n0.5,2\n", "line 3.*another unit"),
        ("x,y\n$12,1\n€5,2\n", "line 3.*another unit"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 fields.*have 4.*in quotes"),
        ("land,2020\nA,5\nB,7\n", "--header or --no-header"),
        (",x\nA,oops\nB,1\nC,2\nD,5\n", "line 2, column 'x': 'oops'"),
        ("x\ty\n1\t2\n3\t4\n5\n", "is 1 on line 4"),
        ("x\ty\tz\n1\t\t3\n4\t5\t\t6\n7\t8\t9\n", "is 4 on line 3"),
        ("1;2\n3;4;5\n6;7;8\n", "line 1 has 2 fields"),
        ("Survey, second wave\nA;1,5\nB;2,5\n", "--delimiter"),
        ("400,410,420\n0.5,0.7,0.1\n0.2,0.3,0.9\n", "--header or --no-header"),
        (CLEAN.replace("Cy", "C,y"), "fields is 4 on line 4, but 3 in the table"),
        (CLEAN.replace("Cy,1.8,900", "Cy"), "is 1 on line 4"),
        (CLEAN + "Ed,1.", "is 2 on line 6"),
        (CLEAN.replace("Di", '"Di') + "Ed,1,2\n", "line 5, .*unclosed quote"),
        (b"PK\x03\x04\x14\x00", "workbook"),
        (np.arange(99.0).tobytes(), "not a CSV"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        read(content)


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", " ? ", "-", "#N/A", "-999"])
@pytest.mark.parametrize("clean", [CLEAN, EUROPEAN])
def test_missing_values(read, clean, word):
    features, _ = read(re.sub("1.75", word, clean), missing=["-999"] * (word == "-999"))
    assert features.X.tolist() == VALUES[1:]
    assert features.complete.tolist() == [False, True, True, True]
    assert features.missing == {"height": 1}


def test_columns_that_measure_nothing_are_left_out(read):
    order = np.random.default_rng(0).permutation(12)
    rows = [
        f"{i + 1},{order[i]},{7 * i},0{1000 + 3 * i},{10**17 + 9 * i},"
        f"2024-01-{i + 1},{2007 + i % 3},true,,{i % 3},1,{90210 - 7 * i}"
        for i in range(12)
    ]
    header = "n,was,UserID,zip,card,day,Year,ok,none,paid,one,Postal Code"
    features, left_out = read("\n".join([header, *rows]))
    assert features.names == ["paid", "one"]
    assert left_out == {
        **{"n": "row number", "was": "row number", "UserID": "identifier"},
        **{"zip": "codes with leading zeros", "card": "long identifier", "Postal Code": "postcode"},
        **{"day": "text", "Year": "calendar year", "ok": "text", "none": "empty"},
    }


def test_one_cell_far_past_the_sample_counts(read):
    rows = [f"{i % 7};{i % 5},5;" for i in range(20_000)]
    rows[12_345] = "1.234;0,5;8"
    features, _ = read("\n".join(["x;y;rare", *rows]))
    assert features.X.tolist() == [[1234, 0.5, 8]]
    rows[17_001] = "oops;0,5;"
    with pytest.raises(ValueError, match="line 17003, column 'x': 'oops'"):
        read("\n".join(["x;y;rare", *rows]))


def test_random_tables_in_random_forms(read):
    rng = np.random.default_rng(0)
    for _ in range(150):
        n, d, places = rng.integers(1, 9), rng.integers(2, 6), rng.choice([1, 2, 4])
        X = rng.normal(size=(n, d)) * 10.0 ** rng.integers(0, 6, d)
        mark, named, labelled = rng.choice([".", ","]), rng.integers(2), rng.integers(2)
        spelling = str.maketrans(".,", ".," if mark == "." else ",.")
        form = f"{rng.choice(['', ','])}.{places}f"
        rows = [[f"{value:{form}}".translate(spelling) for value in row] for row in X]
        rows = [[f"v{at}" for at in range(d)]] * named + rows
        rows = [[rng.choice(["a b", "c;d", "e,f", 'g"h'])] * labelled + row for row in rows]
        writer = csv.writer(text := io.StringIO(), delimiter=rng.choice([",", ";", "\t"]))
        writer.writerows([["A title"], []] * rng.integers(2) + rows)
        expected = [[float(f"{value:.{places}f}") for value in row] for row in X]
        assert read(text.getvalue())[0].X.tolist() == expected, text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
@pytest.mark.parametrize("pad", ["", "a"])
def test_utf_16_whose_head_ends_inside_a_character(read, encoding, pad):
    content = CLEAN.replace("Cy", pad + "a" * 380 + "\N{WATERMELON}" * 99)
    assert read(content.encode(encoding))[0].X.tolist() == VALUES
