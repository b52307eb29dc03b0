import numpy as np
import pandas as pd
import pytest

import cusps
from cusps.data import tables
from cusps.data.design import Design
from cusps.models.trend.places import positions_of

CLEAN = pd.DataFrame(
    {"air flow": [1.5, 2.25, 3.0], "kind": ["a", "None", "b"], "y": [1, 2, 3]}, [1, 2, 3]
)
ROWS = "air flow,kind,y\n1.5,a,1\n2.25,None,2\n3,b,3\n"
SAVED = {
    "plain": ROWS,
    "byte-order mark and CRLF": "\ufeff" + ROWS.replace("\n", "\r\n"),
    "tabs": ROWS.replace(",", "\t"),
    "semicolons and decimal commas": ROWS.replace(",", ";").replace(".", ","),
    "a title": "Plant data, 2024\n\n" + ROWS,
    "a padded title": "Plant data,,\n,,\n" + ROWS,
    "empty rows": "\n" + ROWS.replace("1\n", "1\n\n,,\n") + "\n",
    "spaces": ROWS.replace(",", ", "),
    "trailing separators": ROWS.replace("\n", ",\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, tmp_path):
    (tmp_path / "data.csv").write_bytes(SAVED[name].encode())
    pd.testing.assert_frame_equal(tables.read(tmp_path / "data.csv"), CLEAN, check_dtype=False)


def test_parquet_and_excel(tmp_path):
    CLEAN.to_parquet(tmp_path / "data.parquet")
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame(["A title"]).to_excel(book, header=False, index=False)
        CLEAN.to_excel(book, startrow=2, startcol=1, index=False)
    for name in "data.parquet", "data.xlsx":
        pd.testing.assert_frame_equal(tables.read(tmp_path / name), CLEAN, check_dtype=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"x,y\n", "no rows"),
        (b"x,x\n1,2\n", "two columns are named 'x'"),
        ("x,y\né,1\n".encode("latin-1"), "not UTF-8"),
        (b"x,y\n1,2\n3,4\n5,6,7\n", "cannot read"),
        (b"x;y\n1,5;1.200\n", "thousands or decimals"),
        (b"name,y\na,2\nTotal,2\n", "total"),
        (b"name,y\na,2\nb,5\nc,1\nAverage,2.67\n", "total"),
        (b"name,y\na,2\nb,5\nc,1\nGrand total,80\n", "total"),
        (b"year,y\n2001,2\n2002,5\nMean,4\n", "total"),
        (b"year,y\n2001,2,5\n2002,5,25\n", "one field more"),
        (b"x\n1,5\n2,5\n", "one field more"),
        (b"x,y\na,2,5\na,5,25\n", "one field more"),
    ],
)
def test_bad_files_are_named(content, message, tmp_path):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        tables.read(tmp_path / "data.csv")


@pytest.mark.parametrize("label", ["Average", "Total knee", "Sum"])
def test_a_last_category_that_sounds_like_a_total_is_read(label, tmp_path):
    (tmp_path / "data.csv").write_text(f"kind,y\nPoor,2\nGood,5\nFair,4\n{label},4\n")
    assert tables.read(tmp_path / "data.csv")["kind"][4] == label


def test_a_line_may_be_very_wide(tmp_path):
    names = [f"{'gene' * 50} {number}" for number in range(700)]
    (tmp_path / "data.csv").write_text(",".join(names) + "\n" + ",".join("1" * 700))
    assert list(tables.read(tmp_path / "data.csv")) == names


ROW_NAMES = {
    "write.csv": '"","x","y"\n"1",1.5,1\n"2",2.25,2\n"3",3,7\n',
    "write.csv2 of a subset": '"";"x";"y"\n"8";1,5;1\n"2";2,25;2\n"31";3;7\n',
    "write.table": '"x" "y"\n"1" 1.5 1\n"2" 2.25 2\n"3" 3 7\n',
    "write.table with names": '"x"\t"y"\n"Fiat 128"\t1.5\t1\n"b"\t2.25\t2\n"c"\t3\t7\n',
    "write.table unquoted": "x,y\n4,1.5,1\n9,2.25,2\n2,3,7\n",
    "pandas": ",x,y\n0,1.5,1\n1,2.25,2\n2,3,7\n",
    "pandas twice": ",Unnamed: 0,x,y\n0,0,1.5,1\n1,1,2.25,2\n2,2,3,7\n",
    "pandas with two levels": ",,x,y\na,0,1.5,1\na,1,2.25,2\nb,0,3,7\n",
    "none, but a separator ends each row": "x,y\n1.5,1,\n2.25,2,\n3,7,\n",
}


@pytest.mark.parametrize("name", [*ROW_NAMES, "xlsx", "parquet"])
def test_row_names_are_no_predictor(name, tmp_path):
    if name in ROW_NAMES:
        (path := tmp_path / "data.csv").write_text(ROW_NAMES[name])
    else:
        table = pd.DataFrame({"x": [1.5, 2.25, 3], "y": [1, 2, 7]}, [[4, 9, 2], list("abc")])
        write = table.to_excel if name == "xlsx" else table.to_parquet
        write(path := tmp_path / f"data.{name}")
    design = Design("y ~ .", tables.read(path))
    assert design.names == ["Intercept", "x"]
    assert (design.X[:, 1].tolist(), design.y.tolist()) == ([1.5, 2.25, 3], [1, 2, 7])


@pytest.mark.parametrize("text", ['"x"\n"1" 1.5\n"2" 3\n', "x\t\n1.5\t\n3\t\n", "x\n1,1.5\n2,3\n"])
def test_one_column_with_or_without_row_names(text, tmp_path):
    (tmp_path / "data.csv").write_text(text)
    assert tables.read(tmp_path / "data.csv")["x"].tolist() == [1.5, 3]


@pytest.fixture
def designs(monkeypatch):
    """The designs that `cusps quantile` would fit."""
    found = []

    def stop(formula, table, tau, clusters, **options):
        extra = {"clusters": clusters, "counts": options.get("counts")}
        found.append(Design(formula, table, {k: v for k, v in extra.items() if v}))
        raise ValueError("stopped")

    monkeypatch.setattr(cusps, "quantile_regression", stop)
    return found


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_codes_stay_as_typed(suffix, run, designs):
    codes = ["1.1", "1.10", "01", "1"]
    table = pd.DataFrame({"y": [1, 5, 2, 4], "Code": codes, "id": codes, "n": [10, 2, 2, 9]})
    (table.to_csv if suffix == "csv" else table.to_excel)(f"codes.{suffix}", index=False)
    run(f"quantile codes.{suffix} 'y ~ 0 + C(code)' --clusters id --counts N")
    assert designs[0].names == [f"C(code)[{code}]" for code in ("01", "1", "1.1", "1.10")]
    assert designs[0].table["(clusters)"].tolist() == codes
    assert designs[0].table["(counts)"].tolist() == [10, 2, 2, 9]
    run(f"quantile codes.{suffix} 'y ~ C(n, Treatment(9))'")
    assert designs[1].names[1:] == [f"C(n, Treatment(9))[T.{level}]" for level in (2, 10)]
    run(f"quantile codes.{suffix} 'y ~ 0 + n + C(n) + id' --clusters id")
    np.testing.assert_array_equal(designs[2].X[:, [0, -1]].T, [table.n, [1.1, 1.1, 1, 1]])


def test_new_rows_are_read_as_the_fitted_ones_were(run, tmp_path):
    table = pd.read_csv("data.csv").assign(code=["1.1", "1.10", "01"] * 40)
    table.assign(y=table.y + [0, 50, 0] * 40).to_csv("data.csv")
    assert run("lasso data.csv 'y ~ x + day + C(code)' --penalty 0 --seed 1 --out a")[0] == 0
    (tmp_path / "new.csv").write_text("x;DAY;code\n0,5;13.02.2024;1.10\n")
    assert float(run("predict a new.csv")[1].split(",")[-3]) == pytest.approx(51, abs=1)
    (tmp_path / "new.csv").write_text("x,day,code\n0,2024-02-13,1\n")
    assert "category '1', which the fit never saw" in run("predict a new.csv")[0]


@pytest.mark.parametrize(
    "spelled",
    [
        ["2024-02-01", "2024-02-13"],
        ["2024/02/01", "2024/2/13"],
        ["01/02/2024", "13/02/2024"],
        ["2/1/2024", "2/13/2024"],
        ["2/1/24 0:00", "2/13/24 12:00 AM"],
        ["01.02.24", "13.02.24"],
        ["1 Feb 2024", "13 Feb 2024"],
        ["01-Feb-24", "13-Feb-24"],
        ["2024-Feb-01", "Tue Feb 13 00:00:00 2024"],
        ["01FEB2024", "13FEB2024"],
        ["Thursday, February 1, 2024", "Feb 13th, 2024"],
    ],
)
def test_date_spellings(spelled):
    assert positions_of(spelled).astype(str).tolist() == ["2024-02-01", "2024-02-13"]
    assert Design("y ~ 0 + day", {"y": [1, 2], "day": spelled}).X.tolist() == [[19754], [19766]]


@pytest.mark.parametrize(
    ("spelled", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' could be day first"),
        (["13/01/2024", "01/13/2024"], "all spelled one way"),
        ([f"13/01/{year % 100:02}" for year in range(1950, 2010)], "'13/01/50' has a two-digit"),
        (["Jan-24", "Feb-24"], "not 'Jan-24'"),
        (["13-Jan-50"], "1950 or 2050"),
        (["2024-01-01", "2024-01-02", "today"], "not 'today'"),
    ],
)
def test_ambiguous_dates_are_refused(spelled, message):
    with pytest.raises(ValueError, match=message):
        positions_of(spelled)
    with pytest.raises(ValueError, match=message):
        Design("y ~ day", {"y": range(len(spelled)), "day": spelled})
