import bz2
import csv
import gzip
import io
import lzma
import tracemalloc

import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import kerasprefetch as kp
from kerasprefetch.data.tables import files, request
from tests.data.source_helpers import elements
from tests.data.tables.helpers import json_lines, load, parquet

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = [
    ["Good, très “bien”", 1],
    ["NA", 0],
    ["007", 1],
    ['He said "hi"\nand; left', 0],
    ["null", 1],
]
HEADER = ["text", "label"]
CLEAN = {"text": [text.encode() for text, _ in ROWS], "label": [label for _, label in ROWS]}


def delimited(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


JSON = json_lines(dict(zip(HEADER, row, strict=True)) for row in ROWS)
SAVED = {
    "plain.csv": delimited(),
    "semicolons.csv": delimited(delimiter=";"),
    "tabs.csv": delimited(delimiter="\t"),
    "bars.txt": delimited(delimiter="|"),
    "declared.csv": "sep=;\n" + delimited(delimiter=";"),
    "all_quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "crlf.csv": delimited(lineterminator="\r\n"),
    "bom.csv": delimited().encode("utf-8-sig"),
    "utf16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf16_unmarked.csv": delimited().encode("utf-16-be"),
    "utf32.csv": delimited().encode("utf-32"),
    "blank_rows.csv": delimited([[], HEADER, [], *ROWS[:2], ["", ""], [" "], *ROWS[2:], []]),
    "title.csv": "Customer reviews\n\n" + delimited(delimiter=";"),
    "padded_title.csv": delimited([["Export of May", ""], ["", ""], HEADER, *ROWS]),
    "spaced_names.csv": delimited([[" text", "label "], *ROWS]),
    "trailing_delimiter.csv": delimited([*row, ""] for row in [HEADER, *ROWS]),
    "no_final_newline.csv": delimited().rstrip(),
    "zipped.csv.gz": gzip.compress(delimited().encode()),
    "zipped.csv.bz2": bz2.compress(delimited().encode()),
    "zipped.csv.xz": lzma.compress(delimited().encode()),
    "lines.jsonl": JSON,
    "lines_without_suffix": JSON.replace("\n", "\r\n\r\n").encode("utf-16"),
    "lines.jsonl.gz": gzip.compress(JSON.encode("utf-8-sig")),
    "table.parquet": parquet({"text": [text for text, _ in ROWS], "label": CLEAN["label"]}),
    "table.parquet.gz": gzip.compress(parquet(CLEAN, row_group_size=2)),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them_give_the_clean_result(save, name):
    assert load(save(SAVED[name], name)) == CLEAN


@given(
    texts=st.lists(st.text(st.sampled_from('ab é",;\t\r\n0\\'), max_size=8), max_size=6),
    delimiter=st.sampled_from(",;\t"),
)
def test_any_text_survives_quoting(save, texts, delimiter):
    rows = [HEADER, *([text, i] for i, text in enumerate(texts))]
    path = save(delimited(rows, delimiter=delimiter, lineterminator="\r\n"))
    table = load(path, HEADER, types={"text": tf.string}, quoted=True)
    assert table["text"] == [text.encode() for text in texts]


def test_rows_are_dicts_of_scalars_and_lists(save):
    path = save(json_lines([{"a": "x", "b": [[1], []], "c": {"d": 0.1}}] * 2), "t.jsonl")
    for stream in (False, True):
        dataset = kp.data.read_table(path, stream=stream)
        assert elements(dataset) == [{"a": b"x", "b": [[1], []], "c": {"d": 0.1}}] * 2
        assert dataset.cardinality() == 2


def test_columns_by_any_case_position_or_new_name(save):
    path = save(delimited([[" TEXT ", "Label"], *ROWS]))
    assert load(path, HEADER) == CLEAN
    assert load(path, {"y": 1, "x": "text"}) == {"x": CLEAN["text"], "y": CLEAN["label"]}
    assert load(path, names=["a", "b"], header=True)["b"] == CLEAN["label"]


def test_a_file_with_no_header_keeps_its_first_row(save):
    assert load(save(delimited(ROWS))) == {"column_0": CLEAN["text"], "column_1": CLEAN["label"]}
    assert load(save(delimited(ROWS)), names=HEADER) == CLEAN
    assert load(save(delimited()), names=HEADER) == CLEAN
    assert load(save("good,pos\nbad,neg\nfine,pos\n"))["column_0"] == [b"good", b"bad", b"fine"]
    assert load(save("a,b\nc,d\n"), header=False)["column_0"] == [b"a", b"c"]
    with pytest.warns(UserWarning, match="line 1.*header=False"):
        assert load(save("a,b\nc,d\n")) == {"a": [b"c"], "b": [b"d"]}


def test_other_layouts(save):
    assert load(save(",text\n0,a\n1,b\n")) == {"column_0": [0, 1], "text": [b"a", b"b"]}
    assert load(save('id, text\n1, "a, b"\n2, c\n')) == {"id": [1, 2], "text": [b"a, b", b"c"]}
    assert load(save('id, text\n1,"a, b"\n2, c\n')) == {"id": [1, 2], "text": [b"a, b", b"c"]}
    assert load(save("Made by,me\n" + delimited()), HEADER) == CLEAN
    assert load(save("x,y\n1,2\n" + delimited()), skip_lines=2) == CLEAN
    assert load(save('text\tlabel\n"a\tb\nc"\t1\n')) == {"text": [b"a\tb\nc"], "label": [1]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\na; b\nc; d\n", {"text": [b"a; b", b"c; d"]}),
        ('text\n""\n\nb\n', {"text": [b"", b"b"]}),
        ("text,label\n", {"text": [], "label": []}),
        ("review text,label\nso bad,neg\n", {"review text": [b"so bad"], "label": [b"neg"]}),
        ("Reviews\n\ntext;label\nbad;neg\n", {"text": [b"bad"], "label": [b"neg"]}),
        ("land,2019\nPeru,1.5\nChad,2.5\n", {"land": [b"Peru", b"Chad"], "2019": [1.5, 2.5]}),
    ],
)
def test_a_doubtful_header_gives_one_warning_unless_names_settle_it(save, content, expected):
    with pytest.warns(UserWarning, match="header=True") as caught:
        assert load([save(content)] * 2) == {key: cells * 2 for key, cells in expected.items()}
    assert len(caught) == 1
    assert load(save(content), list(expected)) == expected


@pytest.mark.parametrize(
    "content", ["fine film,NA\nbad,0\nok,1\n", "0,1\n1,1\n0,0\n", "a,10\nb,0.5\n"]
)
def test_a_doubtful_first_row_is_kept_with_a_warning(save, content):
    with pytest.warns(UserWarning, match="read as data"):
        assert len(load(save(content), defaults=0)["column_0"]) == content.count("\n")


@pytest.mark.parametrize(
    "texts",
    [['"Hi" she said', 'a 5" nail', "c"], ['"opened', "b", "c"], ['"opened', "b", 'closed"']],
)
def test_bare_quotes_in_a_tsv_are_text(save, texts):
    path = save("".join(f"{text}\t{i}\n" for i, text in enumerate(texts)), "t.tsv")
    assert load(path, names=HEADER) == {"text": [t.encode() for t in texts], "label": [0, 1, 2]}


def test_a_column_is_typed_by_all_of_its_cells(save, small_chunks):
    rows = [[i, i, i, i, "+1"] for i in range(9)] + [[-1, "1700000001.5", "007", 10**20, " -1"]]
    table = load(save(delimited([["id", "time", "zip", "big", "sign"], *rows])))
    assert table["id"] == [*range(9), -1]
    assert table["time"] == [*range(9), 1700000001.5]
    assert table["zip"][-2:] == [b"8", b"007"]
    assert table["big"][-1] == b"100000000000000000000"
    assert table["sign"][-2:] == [1, -1]
    with pytest.warns(UserWarning, match='line 4: column "n" has "l", among numbers'):
        assert load(save("id,n\n1,1\n2,0\n3,l\n"))["n"] == [b"1", b"0", b"l"]


def test_json_types_widen_across_chunks_and_text_stays_text(save, small_chunks):
    rows = [{"n": 1, "tags": [], "day": "2024-01-02"}] * 5 + [{"n": 0.5, "tags": [3], "day": "007"}]
    for stream in (False, True):
        assert load(save(json_lines(rows), "t.jsonl"), stream=stream) == {
            "n": [1] * 5 + [0.5],
            "tags": [[]] * 5 + [[3]],
            "day": [b"2024-01-02"] * 5 + [b"007"],
        }


def test_types_defaults_lists_and_decimal_commas(save):
    path = save("id;price;tags;ok;note\n007;1,5;4, 27;true;\n8;NA;;0;NA\n")
    options = {
        "types": {"id": tf.int32, "ok": tf.bool},
        "defaults": {"price": -1, "note": "none"},
        "split": {"tags": ","},
        "decimal": ",",
    }
    assert load(path, **options) == {
        "id": [7, 8],
        "price": [1.5, -1],
        "tags": [[4, 27], []],
        "ok": [True, False],
        "note": [b"none", b"NA"],
    }
    assert kp.data.read_table(path, **options).element_spec["id"].dtype == tf.int32
    path = save(json_lines([{"a": 1, "b": None, "c": [1]}, {"a": "x", "b": None}]), "t.jsonl")
    options = {"types": {"a": tf.string, "c": tf.float32}, "defaults": {"b": 0, "c": []}}
    assert load(path, **options) == {"a": [b"1", b"x"], "b": [0, 0], "c": [[1.0], []]}


def test_odd_text_does_not_disturb_its_neighbours(save):
    texts = ["é".encode(), b"", b"bad \xff\xfe", b"long " * 600_000, b"last"]
    path = save(b"text,label\n" + b"".join(text + b",1\n" for text in texts))
    with pytest.warns(UserWarning, match="line 4: not valid UTF-8"):
        assert load(path)["text"] == texts
    assert csv.field_size_limit() == 131072
    path = save(b'{"a": "\\ud83d", "b": ["\\ud83d"]}\n{"a": "b", "b": []}\n', "t.jsonl")
    assert load(path) == {"a": [b"\xed\xa0\xbd", b"b"], "b": [[b"\xed\xa0\xbd"], []]}


def test_an_encoding_that_shows_only_late(save, small_chunks):
    path = save(("text,label\n" + "plain words,1\n" * 900 + "café,0\n").encode("cp1252"))
    with pytest.warns(UserWarning, match='Windows-1252.*encoding="cp1252"'):
        assert load([path, path])["text"] == ([b"plain words"] * 900 + ["café".encode()]) * 2
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert load(save(delimited().encode("cp1252"))) == CLEAN
    assert load(save(delimited().encode("cp1252")), encoding="cp1252") == CLEAN


def test_another_encoding_is_doubted_or_named(save):
    path = save("text,label\nочень хорошо,1\n".encode("cp1251"))
    with pytest.warns(UserWarning, match="`encoding`"):
        load(path)
    assert load(path, encoding="cp1251")["text"] == ["очень хорошо".encode()]


def test_several_files_share_their_types(save, tmp_path):
    save("id,score\n1,2\n", "a.csv")
    save("Score;ID\n0.5;3\n", "b.csv")
    assert load(tmp_path / "*.csv", ["id", "score"]) == {"id": [1, 3], "score": [2, 0.5]}
    with pytest.raises(ValueError, match=r"b\.csv has the columns"):
        load(tmp_path)


def test_a_streamed_table_has_whole_batches_every_epoch(save, small_chunks):
    path = save(delimited([["id"], *([i] for i in range(11))]))
    dataset = kp.data.read_table(path, batch_size=3, stream=True)
    expected = [{"id": list(range(11))[i : i + 3]} for i in range(0, 11, 3)]
    assert elements(dataset) == elements(dataset) == expected
    assert dataset.cardinality() == 4
    save("id\n1\n")
    with pytest.raises(tf.errors.OpError, match="has changed"):
        list(dataset)


def test_a_large_table_is_never_held_whole(save, monkeypatch):
    monkeypatch.setattr(request, "HELD_IN_MEMORY", 2**18)
    monkeypatch.setattr(files, "BLOCK_BYTES", 2**16)
    path = save("text,label\n" + ("word " * 400 + ",1\n") * 4000)
    start = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        dataset = kp.data.read_table(path, batch_size=100, stream=None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    held = [pa.total_allocated_bytes() - start for _ in dataset]
    assert len(held) == 40
    assert max(peak, *held) < path.stat().st_size / 3


FAULTS = [
    ("t.csv", "text,label\na,1\nb\nc,1\n", {}, "line 3: expected 2 cells but found 1"),
    ("t.csv", 'text,label\n"a\nb",1\n\nc, d,1\ne,0\n', {}, "line 5: expected 2 cells but found 3"),
    ("t.csv", "text,label\na, b,1\nc, d,0\n", {}, "line 2: expected 2 cells but found 3"),
    ("t.csv", 'text,label\na,1\n"b,1\nc,0\n', {}, "line 3: a quote that opens"),
    ("t.csv", 'text,label\n"Hi" there,1\n', {}, "line 2: a quote.*quoted=False"),
    ("t.tsv", 'text\tlabel\n"a ""b"""\t1\n"c" d\t0\n', {}, "line 3: a quote"),
    ("t.tsv", "text\tlabel\na\t1\nb\nc\t0\n", {}, "line 3: expected 2 cells"),
    ("t.tsv", 'text\tlabel\n"a\nb"\t1\nc\t0\nd\n', {}, "line 5: expected 2 cells"),
    ("t.tsv", 'text\tlabel\n"a\tpos\nb"\tneg\n', {}, "line 2: .*take in whole rows"),
    ("t.csv", "text,label\na,1\ntext,label\nb,0\n", {}, "line 3: the header is repeated"),
    ("t.csv", "text,label\na,1\nb,\n", {}, 'line 3: column "label" has "" among numbers'),
    ("t.csv", "text,label\na,1\nb,NA\n", {}, 'line 3: column "label" has "NA"'),
    ("t.csv", "text;score\na;1,5\n", {}, 'line 2: column "score" has "1,5".*decimal'),
    ("t.csv", "text;score\na;1\nb;1 234,5\n", {}, 'line 3: column "score" has "1 234,5"'),
    ("t.csv", 'text,score\na,1\nb,"1,234"\n', {}, 'line 3: column "score" has "1,234"'),
    ("t.csv", "id\n1\n2\n300\n4\n", {"types": {"id": tf.int8}}, 'line 4: .* "300".*int8'),
    ("t.csv", "so good,pos\nso bad,neg\n", {}, "line 1: cannot tell whether"),
    ("t.csv", delimited(), {"columns": ["txt"]}, 'no column "txt".*"text", "label"'),
    ("t.csv", delimited(ROWS), {"columns": ["text"]}, '"column_0", "column_1".*`names`'),
    ("t.csv", "id,id\n1,2\n", {}, 'several columns "id"'),
    ("t.csv", "\n\n", {}, "is empty"),
    ("t.csv", b"PK\x03\x04", {}, "Excel"),
    ("t.csv", delimited().encode("utf-16")[:-1], {}, "not valid utf-16"),
    ("t.csv.gz", gzip.compress(delimited().encode())[:-9], {}, "truncated or corrupt"),
    ("t.jsonl", '{"a": 1}\n\n{"a": \n', {}, "line 3: expected one JSON object"),
    ("t.jsonl", '{"a": 1}\n[1]\n', {}, "line 2: expected one JSON object"),
    ("t.jsonl", '{"a": 1}\n{"a": "1"}\n', {}, 'line 2: column "a" has'),
    ("t.jsonl", '{"a": 0.5}\n{"a": true}\n', {}, 'line 2: column "a" has True'),
    ("t.jsonl", '{"a": 1}\n' * 4 + '{"a": "1"}\n', {}, 'line 5: column "a" holds'),
    ("t.jsonl", '{"a": 1}\n' * 4 + '{"a": 1, "b": 2}\n', {}, 'line 5: has the key "b"'),
    ("t.jsonl", '{"a": 1}\n{}\n', {}, 'line 2: column "a" has no value'),
    ("t.jsonl", '{"a": ' + "[" * 10**5, {}, "line 1: .*nested"),
    ("t.parquet", parquet({"a": [1, 2, None]}), {}, 'row 2: column "a" has no value'),
    ("t.parquet", parquet({"a": [1]})[:-20], {}, "not a valid Parquet file"),
]


@pytest.mark.parametrize(
    ("name", "content", "options", "complaint"), FAULTS, ids=[fault[-1] for fault in FAULTS]
)
def test_a_fault_names_file_row_and_cause(save, small_chunks, name, content, options, complaint):
    with pytest.raises(ValueError, match=f"{name}.*{complaint}"):
        kp.data.read_table(save(content, name), **options)


@pytest.mark.parametrize(
    "options",
    [
        {"columns": []},
        {"batch_size": 0},
        {"header": 0},
        {"names": "text"},
        {"names": ["a", "b", "c"], "header": True},
        {"delimiter": "||"},
        {"encoding": "klingon"},
        {"types": {"label": tf.complex64}},
        {"types": {"lable": tf.int32}},
        {"defaults": {"label": "none"}},
        {"split": {"label": ""}},
    ],
    ids=str,
)
def test_bad_arguments_are_named(save, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kp.data.read_table(save(delimited()), **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        kp.data.read_table(tmp_path / "absent.csv")
