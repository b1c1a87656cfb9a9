import gzip
import io
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.making import stored
from traffic_tfm import InputError
from traffic_tfm.ingest.formats import delimited
from traffic_tfm.ingest.readings import slicing

CLEAN = (
    "segment_id,time,volume,speed\nSøndre,2024-05-13 08:00,1234,51.5\n007,2024-05-13 09:00,0,\n"
    "007,2024-05-13 10:00,17,48.25\n"
)
VOLUMES = [("Søndre", "2024-05-13 06:00", 1234), ("007", "2024-05-13 07:00", 0), ("007", "2024-05-13 08:00", 17)]
SPEEDS = [("Søndre", "2024-05-13 06:00", 51.5), ("007", "2024-05-13 08:00", 48.25)]
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"segment_id": str}, parse_dates=["time"])


def zipped(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name.replace("_", "."), text)
    return content.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2)
            book.sheets[name]["A1"] = "Counts for May"
    return content.getvalue()


SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "pipes.txt": CLEAN.replace(",", " | "),
    "german.csv": CLEAN.replace(",", ";").replace(".", ",").replace("2024-05-13", "13.05.2024"),
    "grouped.csv": CLEAN.replace("1234", '"1,234.0"'),
    "spaced.csv": CLEAN.replace("1234", "1 234"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "case.CSV": CLEAN.replace("segment_id,time,volume,speed", "Segment ID, TIME ,Volume,Speed"),
    "titled.csv": "Counts for May\nExported,2024-06-01,by the roads office,v2\n\n" + CLEAN,
    "blanks.csv": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "padded.csv": CLEAN.replace("\n", ",,\n"),
    "noted.csv": CLEAN.replace("speed", "speed,note").replace("51.5", '51.5, "two\nlines, quoted"'),
    "short.csv": CLEAN.replace("0,\n", "0\n"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "archive.zip": zipped(readme_txt="About these files", counts_csv=CLEAN),
    "book.xlsx": workbook(Notes=pd.DataFrame({"about": ["these counts"]}), Counts=FRAME),
    "typed.parquet": FRAME.set_index("time").to_parquet(),
    "reply.json": '{"errors": [], "data": ' + FRAME.to_json(orient="records", date_format="iso") + "}",
    "lines.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_data_saved_another_way_gives_the_same_store(project_of, name):
    project = project_of({f"obs-{name}": SAVED[name]})
    assert not project.ingest().findings.rejected
    assert (stored(project), stored(project, "speed")) == (VOLUMES, SPEEDS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_file_that_is_not_utf8_stops_with_the_line_that_reads_it(project_of, encoding):
    files = {"obs.csv": CLEAN.encode(encoding)}
    line = f'encoding = "{encoding}"'
    with pytest.raises(InputError, match=rf"obs\.csv is not UTF-8.*{line}"):
        project_of(files).ingest()
    assert stored(project_of(files, line)) == VOLUMES


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig"])
def test_a_file_that_was_saved_again_as_utf8_gives_no_garbled_ids(project_of, saved_as):
    text = "segment_id,time,volume\n{},2024-05-13 08:00,5\n"
    with pytest.raises(InputError, match=r'which in UTF-8 is .*encoding = "utf-8"'):
        project_of({"obs.csv": text.format("Kraków").encode(saved_as)}, 'encoding = "cp1250"').ingest()
    by_chance = project_of({"obs.csv": text.format("PÓŁNOC").encode("cp1250")}, 'encoding = "cp1250"')
    assert stored(by_chance)[0][0] == "PÓŁNOC"


@pytest.mark.parametrize("name", ["clean.csv", "windows.csv", "tabs.tsv", "german.csv", "book.xlsx"])
def test_a_file_saved_otherwise_than_its_block_says_gives_the_same_store(project_of, name):
    settings = 'encoding = "utf-8"\nseparator = ";"\ntime_format = "%d.%m.%Y %H:%M"'
    assert stored(project_of({f"obs-{name}": SAVED[name]}, settings)) == VOLUMES


@pytest.mark.parametrize("separator", [" ", "^"])
def test_an_unusual_separator_is_a_setting(project_of, separator):
    text = CLEAN.replace(" ", "T").replace("0,\n", "0\n").replace(",", separator)
    assert stored(project_of({"obs.csv": text}, f'separator = "{separator}"')) == VOLUMES


def test_the_separator_is_the_one_that_gives_the_named_columns(project_of):
    text = "segment_id;time;volume;shape\na;2024-05-13 08:00;5;1,2,3,4,5,6\na;2024-05-13 09:00;6;1,2,3,4,5,6\n"
    assert [volume for _, _, volume in stored(project_of({"obs.csv": text}))] == [5, 6]


def test_how_files_are_spelled_does_not_change_what_a_model_is_shown(project_of):
    plain = project_of({}).config
    spelled = project_of({}, 'encoding = "cp1252"\nseparator = ";"\ntime_format = "%d.%m.%Y %H:%M"').config
    assert spelled.model_inputs() == plain.model_inputs()
    saved_by_an_earlier_release = plain.model_inputs().replace("{}", '{"encoding": "cp1252"}')
    assert spelled.has_model_inputs(saved_by_an_earlier_release)
    assert not project_of({}, 'stamps = "end"').config.has_model_inputs(saved_by_an_earlier_release)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('encoding = "windows"', "not an encoding"),
        ('separator = "tab"', "separator"),
        ('time_format = "dd/mm/yyyy hh:mm"', "does not describe a whole stamp"),
        ('time_format = "%d/%m/%Y %I:%M"', "does not describe a whole stamp"),
        ('time_format = "%d/%m/%Y %H:%M"\ndate_order = "month-first"', "Make them agree"),
    ],
)
def test_a_wrong_spelling_setting_is_named(project_of, lines, words):
    with pytest.raises(InputError, match=words):
        project_of({}, lines)


def test_a_mark_that_could_be_either_stops_until_the_setting_decides(project_of):
    files = {"obs.csv": "segment_id;time;volume\na;2024-05-13 08:00;12\na;2024-05-13 09:00;1.234\n"}
    with pytest.raises(InputError, match=r"row 3: '1.234'.*decimal = "):
        project_of(files).ingest()
    assert stored(project_of(files, 'decimal = ","'))[1][2] == 1234
    assert stored(project_of(files, 'decimal = "."'))[1][2] == 1.234


def test_a_row_with_too_many_cells_is_rejected_by_its_line_number(project_of):
    project = project_of({"obs.csv": "Title\n\n" + CLEAN.replace("48.25", "48,25")})
    assert stored(project) == VOLUMES[:2]
    assert project.workspace.store.rejected.read()[["row", "reason"]].to_numpy().tolist() == [
        [6, "more cells than the header"]
    ]


def test_several_fitting_sheets_need_the_setting(project_of):
    files = {"obs.xlsx": workbook(North=FRAME[:1], South=FRAME[1:])}
    with pytest.raises(InputError, match=r"North, South\. Set `sheet`"):
        project_of(files).ingest()
    assert stored(project_of(files, 'sheet = "South"')) == VOLUMES[1:]
    assert stored(project_of(files, 'sheet = "*"')) == VOLUMES


def test_chunks_and_slices_do_not_change_the_result(project_of, monkeypatch):
    times = pd.date_range("2019-10-20", periods=300, freq="h", tz="Europe/Berlin")
    rows = pd.concat(
        pd.DataFrame({"segment_id": name, "time": times.strftime("%d/%m/%Y %H:%M"), "volume": range(300)})
        for name in "ab"
    )
    whole = stored(project_of({"obs.csv": rows}))
    monkeypatch.setattr(delimited, "CHUNK_CELLS", 200)
    monkeypatch.setattr(slicing, "SLICE_ROWS", 100)
    assert stored(project_of({"obs.csv": rows})) == whole
    assert len(whole) == 600


@pytest.mark.parametrize("order", ["by segment", "by time", "newest first"])
def test_slices_of_a_few_hours_keep_the_repeated_hour_and_the_last_of_two_rows(project_of, monkeypatch, order):
    times = pd.date_range("2019-10-25", periods=100, freq="h", tz="Europe/Berlin")
    rows = pd.concat(pd.DataFrame({"segment_id": name, "time": times, "volume": range(100)}) for name in "ab")
    rows = rows if order == "by segment" else rows.sort_values("time", ascending=order == "by time")
    rows = pd.concat([rows.loc[[5]].assign(volume=999), rows])
    monkeypatch.setattr(delimited, "CHUNK_CELLS", 100)
    monkeypatch.setattr(slicing, "SLICE_ROWS", 3)
    found = stored(project_of({"obs.csv": rows.assign(time=rows["time"].dt.strftime("%F %H:%M"))}))
    utc = times.tz_convert("UTC").strftime("%F %H:%M")
    assert sorted(found) == [(name, time, volume) for name in "ab" for volume, time in enumerate(utc)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("obs.zip", lambda: zipped(big_csv=CLEAN + " " * 60_000_000), "expands more than 200 times"),
        ("obs.csv.gz", lambda: gzip.compress((CLEAN + " " * 60_000_000).encode()), "expands more than 200 times"),
        (
            "obs.csv",
            lambda: CLEAN.replace("speed", ",".join(f"c{n}" for n in range(20_001))),
            "more than 20,000 columns",
        ),
        ("obs.csv.gz", lambda: gzip.compress(CLEAN.encode())[:-20], "cannot be read"),
        ("obs.csv", lambda: CLEAN.replace("speed", "volume"), "several columns named 'volume'"),
        ("obs.csv", lambda: CLEAN.replace("51.5", '"51.5'), "cannot be read"),
        ("obs.csv", lambda: "", "hold no readings"),
    ],
)
def test_input_past_a_limit_or_damaged_is_refused(project_of, name, content, words):
    with pytest.raises(InputError, match=words):
        project_of({name: content()}).ingest()


def test_parquet_categories_may_be_numbers_unused_or_missing(project_of):
    rows = pd.DataFrame(
        {
            "segment_id": pd.Categorical([7, 12, 7], [12, 99, 7]),
            "time": pd.Categorical(["2024-05-13 08:00", "2024-05-13 08:00", "2024-05-13 09:00"]),
            "volume": pd.Categorical(["5", "6", None]),
            "note": pd.Categorical([None] * 3),
        }
    )
    found = stored(project_of({"obs.parquet": rows.to_parquet()}))
    assert sorted(found) == [("12", "2024-05-13 06:00", 6), ("7", "2024-05-13 06:00", 5)]


def test_parquet_categories_may_have_unsigned_codes(project_of):
    table, content = pa.Table.from_pandas(FRAME), io.BytesIO()
    ids = table["segment_id"].dictionary_encode().cast(pa.dictionary(pa.uint32(), pa.string()))
    pq.write_table(table.set_column(0, "segment_id", ids), content)
    assert sorted(stored(project_of({"obs.parquet": content.getvalue()}))) == sorted(VOLUMES)
