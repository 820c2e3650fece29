"""The table of answers, as people fill it in."""

import pandas as pd
import pytest

from conceptlens import InputError
from conceptlens.data import Data, Sample
from conceptlens.data.answers import answers_table, read_answers

NAMES = ["crack/a.jpg", "crack/b.jpg", "hole (big)/a.jpg", "hole (big)/=c.jpg"]
DATA = Data("steel", [Sample(name, b"", labels=[name.split("/")[0]]) for name in NAMES])
SAID = {NAMES[0]: True, NAMES[1]: False}


@pytest.fixture
def read(tmp_path):
    def read(*lines, concepts=()):
        (tmp_path / "answers.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_answers(tmp_path / "answers.csv", DATA, concepts)

    return read


@pytest.mark.parametrize(
    ("yes", "no", "unknown"),
    [
        ("1", "0", ""),
        ("y", "n", "?"),
        ("1e+00", "\uff10", "n/a"),
        ("TRUE", "FALSE", "NA"),
        ("x", "0", " "),
        (" Yes", "no ", "skip"),
        ("1.0", '"0,0"', ""),
    ],
)
def test_usual_spellings_of_yes_no_and_unknown(read, yes, no, unknown):
    [column] = read("image,rust", f"{NAMES[0]},{yes}", f"{NAMES[1]},{no}", f"{NAMES[2]},{unknown}")
    assert (column.concept, column.said) == ("rust", SAID)


def test_a_photo_is_known_by_any_end_of_its_path(read):
    [column] = read("Rust;File Name", r"1;C:\photos\Crack\A.JPG", "0;b", concepts=["rust"])
    assert (column.concept, column.said) == ("rust", SAID)


def test_a_data_frame_and_a_workbook_read_alike(tmp_path):
    table = pd.DataFrame({"image": NAMES[:3], "label": "crack", "rust": [True, False, None], "dent": [1, 0, None]})
    table.to_excel(tmp_path / "answers.xlsx")
    for source in (table, tmp_path / "answers.xlsx"):
        assert {column.concept: column.said for column in read_answers(source, DATA)} == {"rust": SAID, "dent": SAID}


@pytest.mark.parametrize(
    ("lines", "concepts", "words"),
    [
        (["crack/a.jpg,1", "crack/z.jpg,0"], [], "line 3: 'steel' has no photo 'crack/z.jpg'"),
        (["b.jpg,1", "a.jpg,0"], [], "line 3: 'a.jpg' could be 'crack/a.jpg' or"),
        (["crack/a.jpg,1", ",0"], [], "line 3: these answers have no photo"),
        (["crack/a.jpg,1", "b.jpg,maybe"], [], "line 3: 'maybe' under 'rust' is neither yes nor no"),
        (["crack/a.jpg,1", "b.jpg,-1"], [], "line 3: '-1' under 'rust'"),
        (["crack/a.jpg,✓", "b.jpg,x"], [], "line 3: 'x' under 'rust' may be a tick or a cross"),
        (["b.jpg,1", "crack/b.jpg,0"], [], "line 3: an earlier row says the opposite"),
        (["crack/a.jpg,", "b.jpg,x"], [], "line 3: 'rust' has only yes.*write 0"),
        (["crack/a.jpg,0", "b.jpg,0"], [], "line 2: 'rust' has only no.*write 1"),
        (["crack/a.jpg,", "b.jpg,"], [], "There is no answer"),
        (["crack/a.jpg,1", "b.jpg,0"], ["rusty", "dent"], r"line 2: 'rust' is not among --concepts.*\['rusty'"),
    ],
)
def test_what_cannot_be_read_names_its_row(read, lines, concepts, words):
    with pytest.raises(InputError, match=words):
        read("image,rust", *lines, concepts=concepts)


def test_a_one_sided_column_or_notes_stop_no_other(read, caplog):
    columns = read("image,rust,dent,notes", "crack/a.jpg,1,,blurred", "b.jpg,0,1,dark", "=c.jpg,,1,ask Ann")
    assert [column.concept for column in columns] == ["rust", "dent"]
    assert "line 3: 'dent' has only yes" in caplog.text
    assert "'notes'" in caplog.text


def test_a_heading_names_or_rejects_a_visual_concept(read):
    headings = "image,Crack 1 = hairline,dark line (crack 2),hole (big) 1 #0a1b2c=REJECT,pH = 7,weld 1"
    columns = read(headings, "crack/a.jpg,,0,,,")
    assert [(each.concept, each.visual, each.id, each.name, each.rejected) for each in columns] == [
        ("crack 1", True, None, "hairline", False),
        ("crack 2", True, None, None, False),
        ("hole (big) 1", True, "0a1b2c", "REJECT", True),
        ("pH = 7", False, None, None, False),
        ("weld 1", False, None, None, False),
    ]


def test_what_is_written_is_read_again_and_stays_text(read):
    columns = read("image,=SUM(A1),crack 1 #0a1b2c = a = b", "crack/a.jpg,1,", "=c.jpg,0,0")
    text = answers_table(columns, DATA)
    assert text.startswith("image,'=SUM(A1),")
    assert [(each.heading, each.said) for each in read(text)] == [(each.heading, each.said) for each in columns]
