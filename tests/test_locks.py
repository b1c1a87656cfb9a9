import os
import subprocess
import sys
from contextvars import Context

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tests import servers
from tests.making import readings
from traffic_tfm.errors import BusyError
from traffic_tfm.store import locks
from traffic_tfm.store.tables import ConflictError, Table

NUMBERS = pa.schema({"n": pa.int64()})


def rows(*numbers):
    return pd.DataFrame({"n": numbers})


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with servers.s3(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        yield "s3://traffic"


@pytest.fixture
def s3_root(s3, tmp_path):
    return f"{s3}/{tmp_path.name}"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else request.getfixturevalue("s3_root")


def test_a_store_has_one_lock_by_whatever_path_it_is_reached(project_of, tmp_path, monkeypatch):
    first = project_of({"obs.csv": readings(days=1)})
    first.ingest()
    (tmp_path / "link").symlink_to(first.folder / "store")
    by_setting = project_of({}, top='store = "../link"')
    monkeypatch.setenv("TRAFFIC_TFM_STORE", str(tmp_path / "link"))
    by_variable = project_of({})
    with first.workspace.store.lock():
        for other in (by_setting, by_variable):
            with pytest.raises(BusyError), other.workspace.store.lock(wait_s=0):
                pass


def test_a_commit_of_nothing_makes_a_version(root):
    table = Table(root, "numbers", NUMBERS)
    table.commit_nothing(-1)
    table.commit_nothing(0)
    table.append(rows(7), after=1)
    assert (table.version(), table.read()["n"].tolist()) == (2, [7])
    with pytest.raises(ConflictError):
        table.commit_nothing(1)


@pytest.mark.parametrize("after", [-1, 0])
def test_a_long_append_loses_against_a_commit_that_lands_meanwhile(root, after):
    table, rival = Table(root, "numbers", NUMBERS), Table(root, "numbers", NUMBERS)
    if after == 0:
        table.commit_nothing(-1)

    def parts():
        yield from [rows(1)] * 5
        rival.append(rows(2), after)
        yield rows(3)

    with pytest.raises(ConflictError):
        table.append(parts(), after)
    assert (table.version(), table.read()["n"].tolist()) == (after + 1, [2])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_table_that_is_created_just_before_the_first_write_is_not_written_on_top_of(root, monkeypatch, streamed):
    table, rival = Table(root, "numbers", NUMBERS), Table(root, "numbers", NUMBERS)

    def create_rival():
        monkeypatch.undo()
        rival.append(rows(2))

    monkeypatch.setattr("traffic_tfm.store.tables.confirm_leases", create_rival)  # the last call before the write
    with pytest.raises(ConflictError):
        table.append(iter([rows(1)]) if streamed else rows(1), after=-1)
    assert (table.version(), table.read()["n"].tolist()) == (0, [2])


@pytest.mark.parametrize("streamed", [False, True])
def test_a_commit_that_lands_just_before_an_append_makes_it_fail(root, monkeypatch, streamed):
    table, rival = Table(root, "numbers", NUMBERS), Table(root, "numbers", NUMBERS)
    table.append(rows(0))
    table.append(rows(0))

    def commit_rival():
        monkeypatch.undo()
        rival.append(rows(2))

    monkeypatch.setattr("traffic_tfm.store.tables.confirm_leases", commit_rival)
    with pytest.raises(ConflictError):
        table.append(iter([rows(1)]) if streamed else rows(1), after=1)
    assert table.version() == 2


def test_a_long_append_is_split_into_files_and_lands_as_one_commit(root, monkeypatch):
    monkeypatch.setattr("traffic_tfm.store.parquet_files.FILE_BYTES", 100)
    table = Table(root, "numbers", NUMBERS)
    table.append(rows(*range(start, start + 1000)) for start in range(0, 5000, 1000))
    assert (table.version(), len(DeltaTable(table.uri).file_uris())) == (0, 3)
    assert sorted(table.read("n >= 1999")["n"]) == list(range(1999, 5000))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Only Linux can hold a process to one core.")
def test_another_table_can_be_written_during_a_long_append_on_one_core(tmp_path):
    script = """
import os, sys
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
import pandas as pd, pyarrow as pa
from traffic_tfm.store.tables import Table
outer, inner = (Table(sys.argv[1], name, pa.schema({"n": pa.int64()})) for name in ("outer", "inner"))
def parts():
    yield from [pd.DataFrame({"n": [1]})] * 3
    inner.append(pd.DataFrame({"n": [2]}))
outer.append(parts())
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, timeout=120)
    assert len(Table(str(tmp_path), "outer", NUMBERS).read()) == 3


def test_an_upgrade_adds_columns_and_the_format_once(root):
    Table(root, "numbers", NUMBERS).append(rows(1))
    table = Table(root, "numbers", NUMBERS.append(pa.field("more", pa.int32())))
    DeltaTable(table.uri).alter.set_table_description("traffic-tfm store, format 1")
    table.upgrade()
    table.upgrade()
    table.append(rows(2).assign(more=5), after=3)
    assert DeltaTable(table.uri).metadata().description == "traffic-tfm store, format 2"
    assert table.read().sort_values("n")["more"].fillna(-1).tolist() == [-1, 5]


def take_over(root):
    """Lets the lease run out, as it does while its holder is frozen. Another writer then takes its turn."""
    leases = locks.lease_table(root, "ingest")
    Context().run(leases.overwrite, leases.read().assign(expires_s=0.0))
    with locks.locked(root, "ingest", wait_s=0):
        Table(root, "other", NUMBERS).append(rows(0))


@pytest.mark.slow
def test_a_writer_that_has_lost_its_lease_commits_nothing(s3_root):
    table, new = Table(s3_root, "numbers", NUMBERS), Table(s3_root, "new", NUMBERS)
    wider = Table(s3_root, "numbers", NUMBERS.append(pa.field("more", pa.int32())))
    writes = [
        lambda: table.append(rows(3)),
        lambda: table.commit_nothing(1),
        lambda: table.overwrite(rows(3)),
        lambda: table.delete("n = 1"),
        table.compact,
        table.vacuum,
        wider.upgrade,
        lambda: new.append(rows(3)),
    ]
    with locks.locked(s3_root, "ingest"):
        table.append(rows(1))
        table.append(rows(2))
        take_over(s3_root)
        for write in writes:
            with pytest.raises(locks.LeaseLostError):
                write()
    assert (table.version(), new.version()) == (1, -1)


@pytest.mark.slow
def test_a_lease_that_is_lost_during_a_long_append_stops_it_and_the_writes_inside_it(s3_root):
    table, inner = Table(s3_root, "numbers", NUMBERS), Table(s3_root, "inner", NUMBERS)

    def parts():
        yield from [rows(1)] * 5
        take_over(s3_root)
        with pytest.raises(locks.LeaseLostError):
            inner.append(rows(2))
        yield rows(3)

    with locks.locked(s3_root, "ingest"), pytest.raises(locks.LeaseLostError):
        table.append(parts())
    assert (table.version(), inner.version()) == (-1, -1)


@pytest.mark.slow
def test_a_lease_that_ran_out_with_nobody_waiting_is_renewed_before_a_write(s3_root):
    leases = locks.lease_table(s3_root, "ingest")
    with locks.locked(s3_root, "ingest"):
        leases.overwrite(leases.read().assign(expires_s=0.0))
        Table(s3_root, "numbers", NUMBERS).append(rows(1))
        with pytest.raises(BusyError), locks.locked(s3_root, "ingest", wait_s=0):
            pass
