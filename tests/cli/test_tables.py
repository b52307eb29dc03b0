import pandas as pd
import pytest

from cusps.cli import tables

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
    ],
)
def test_bad_files_are_named(content, message, tmp_path):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        tables.read(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "spelled",
    [
        ["2024-02-01", "2024-02-13"],
        ["01/02/2024", "13/02/2024"],
        ["2/1/2024", "2/13/2024"],
        ["1 Feb 2024", "13 Feb 2024"],
    ],
)
def test_date_spellings(spelled):
    assert tables.dates(pd.Series(spelled)).dt.strftime("%m-%d").tolist() == ["02-01", "02-13"]


def test_ambiguous_dates_are_refused():
    with pytest.raises(ValueError, match="'01/02/2024' could be day first"):
        tables.dates(pd.Series(["01/01/2024", "01/02/2024"]))
