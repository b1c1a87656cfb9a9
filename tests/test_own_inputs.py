import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from traffic_tfm.service.app import create_app

from tests.making import KEY, cli, cut, make_panel, make_project, noise, readings, with_settings
from traffic_tfm import Forecaster, InputError, NotFoundError, Project, tidy
from traffic_tfm.panel.build import load_panel

END = pd.Timestamp("2024-05-01T12:00Z")
SITES = pd.DataFrame({"segment_id": list("abcd"), "latitude": [52.5, 52.505, 52.55, 52.6], "longitude": 13.4})
STADIUM = {"latitude": 52.5, "longitude": 13.4}
BLOCKS = '[[segments]]\npaths = "sites.csv"\n[[events]]\npaths = "events.csv"\n[[inputs]]\npaths = "toll.csv"'


def generated():
    """A match adds a vehicle for each 200 people on the two roads near it. A day's toll takes a tenth for each unit."""
    random = np.random.default_rng(0)
    rows = readings(tuple("abcd"), days=120, end=END)
    days = pd.date_range(rows["time"].min().floor("D"), END + pd.Timedelta(days=1))
    toll = pd.DataFrame({"time": days, "Toll (EUR)": random.integers(0, 4, len(days))})
    starts = days[3:-3:4] + pd.to_timedelta(random.integers(13, 20, len(days[3:-3:4])), "h")
    matches = pd.DataFrame({"kind": "Match", "start": starts, "end": starts + pd.Timedelta(hours=2), **STADIUM})
    matches["size"] = random.uniform(20_000, 70_000, len(matches)).round()
    people = pd.concat([matches.set_index(matches["start"] + pd.Timedelta(hours=hour))["size"] for hour in (0, 1)])
    share = 1 - 0.1 * rows["time"].dt.floor("D").map(toll.set_index("time")["Toll (EUR)"])
    extra = rows["time"].map(people).fillna(0) / 200 * rows["segment_id"].isin(["a", "b"])
    return rows.assign(volume=(rows["volume"] * share + extra).round()), matches, toll


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    rows, matches, toll = generated()
    files = {"obs.csv": rows, "sites.csv": SITES, "events.csv": matches, "toll.csv": toll}
    project = make_project(tmp_path_factory.mktemp("own"), files, more=BLOCKS, horizon="12h")
    project.ingest()
    project.train(max_steps=400)
    project.forecast()
    return project


@pytest.fixture
def project(learnt, tmp_path, clock):
    clock.set(END)
    return Project(shutil.copytree(learnt.folder, tmp_path / "copy"))


def match(people, **changes):
    return (
        {"kind": "match", "size": people, "start": "2024-05-01T17:00Z", "end": "2024-05-01T19:00Z"} | STADIUM | changes
    )


@pytest.mark.parametrize("people", [20_000, 70_000])
def test_a_match_is_forecast_by_its_size_and_only_within_its_reach(learnt, people):
    rows = learnt.what_if(events=[match(people)]).rows
    uplift = rows[rows["time"].dt.hour.isin([17, 18])].groupby("segment_id")["difference"].mean()
    assert uplift.tolist() == pytest.approx([people / 200] * 2 + [0, 0], rel=0.25, abs=5)


def test_an_own_column_can_be_changed_from_the_command_line(learnt, capsys, tmp_path):
    totals = []
    for toll in (0, 3):
        cli(capsys, "what-if", "-p", learnt.folder, "--input", f"Toll (EUR)={toll}", "--out", tmp_path / "rows.csv")
        totals.append(pd.read_csv(tmp_path / "rows.csv").query("segment_id == 'd'")["q50"].iloc[-1])
    assert totals[1] < totals[0]
    out = cli(capsys, "what-if", "-p", learnt.folder, "--event", "match=200000", "--at", "13.4,52.5")[1]
    assert "the effect of 200000 is a guess" in out


def test_the_backtest_says_what_each_input_gained(learnt):
    [result] = learnt.backtest(every="5h")
    assert result.gains["gain"]["match"] > 0.5
    assert result.gains["gain"]["toll_eur"] > 0.1
    assert "match: MAE" in str(result)
    assert {gain["input"] for gain in result.as_dict()["gains"]} == {"match", "toll_eur"}


def test_a_posted_match_reaches_the_served_forecast_its_explanation_and_the_registered_model(project):
    import mlflow

    api = TestClient(create_app(project), "http://localhost", headers=KEY)

    def served():
        return pd.DataFrame(api.get("/v1/forecasts?segment_id=a").json()["forecasts"])["q50"]

    before = served()
    assert api.post("/v1/events", json=[match(50_000, event_id="cup")]).json()["added"] == 2  # one for each segment
    explanation = api.get("/v1/explanations?segment_id=a").json()
    assert (served() - before)[5] == pytest.approx(250, rel=0.25)
    assert explanation["forecast"] == pytest.approx(served().tolist(), abs=0.01)
    assert explanation["effects"]["match"] == pytest.approx((served() - before).tolist(), abs=0.5)
    mlflow.set_tracking_uri(project.workspace.mlflow.uri)
    alone = mlflow.pyfunc.load_model("models:/traffic-tfm-task@champion").predict(project.model_input())
    np.testing.assert_allclose(alone[["q10", "q50"]], project.stored_forecast()[["q10", "q50"]], rtol=1e-3)
    api.post("/v1/events", json=[match(0, event_id="cup")])
    assert served().tolist() == before.tolist()


def test_a_column_that_ends_too_early_is_flagged_and_its_past_is_kept(project):
    count = len(project.workspace.store.inputs.read())
    (project.folder / "toll.csv").write_text("time,end,Toll (EUR)\n2024-05-01T00:00Z,2024-05-01T14:00Z,1\n")
    project.ingest()
    assert set(project.stored_forecast()["degraded"]) == {"input_missing"}
    assert len(project.workspace.store.inputs.read()) == count - 1


def test_an_input_that_training_never_showed_is_said_to_be_unknown(project):
    project.ingest(events=pd.DataFrame([{"kind": "strike", "start": "2024-06-01", "end": "2024-06-01"}]))
    answer = project.what_if(events=[{"kind": "strike"}])
    assert answer.rows["difference"].isna().all()
    assert "never saw strike" in str(answer)
    assert "strike" in project.explain("a").never_seen


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"events": [match(1, kind="mach")]}, InputError, "Did you mean 'match'"),
        ({"events": [match(1, latitude=10)]}, NotFoundError, "reaches no segment"),
        ({"events": [match(-5)]}, InputError, "needs a number from 0"),
        ({"events": [match(1, crowd=3)]}, InputError, "no 'crowd'"),
        ({"inputs": {"toll_eur": float("nan")}}, InputError, "needs a number"),
        ({"inputs": {"fuel": 1}}, InputError, "no input 'fuel'"),
    ],
)
def test_a_wrong_scenario_is_refused(learnt, changes, error, words):
    with pytest.raises(error, match=words):
        learnt.what_if(**changes)


def test_a_forecaster_takes_events_inputs_and_temperature_and_keeps_them(tmp_path):
    rows, matches, toll = generated()
    hours = pd.date_range(rows["time"].min(), END + pd.Timedelta(days=1), freq="h")
    weather = pd.DataFrame({"time": hours, "temperature_c": noise(len(hours), 1)[:, 0] / 10, "precipitation_mm": 0})
    forecaster = Forecaster("12h", timezone="UTC", use_temperature=True)
    forecaster.fit(rows, SITES, events=matches, inputs=toll, weather=weather, max_steps=100)
    assert set(forecaster.backtest(every="23h").gains.index) == {"match", "temperature", "toll_eur"}
    forecaster.save(tmp_path)
    pd.testing.assert_frame_equal(Forecaster.load(tmp_path).predict(), forecaster.predict())
    free, dear = (forecaster.predict(inputs=toll.tail(2).assign(**{"Toll (EUR)": each})) for each in (0, 3))
    assert dear["q50"].sum() < free["q50"].sum()
    pd.testing.assert_frame_equal(forecaster.predict(inputs=toll.head(1)), forecaster.predict())


def test_events_add_up_and_count_only_from_their_announcement():
    start, end, early, late = pd.to_datetime([f"2024-01-02T{hour}:00Z" for hour in (18, 20, "01", 15)])
    events = pd.DataFrame({"event_id": ["x", "y"], "segment_id": ["*", "s0001"], "announced": [early, late]})
    events = events.assign(kind="fair", start=start, end=end, size=[10, 5], nearness=[1, 0.2])
    panel = make_panel(noise(72, 2), events=events)

    def at(origin, hour, channel):
        return cut(panel, f"2024-01-02T{origin}:00Z").own[channel][0, hour - origin - 12].nan_to_num().tolist()

    assert at(14, 18, "fair:during") == [10, 10]
    assert at(15, 18, "fair:during") == [10, 15]
    assert at(15, 17, "fair:before:near") == [10, 11]
    assert at(15, 21, "fair:after") == [10, 15]
    assert at(15, 22, "fair:after") == [0, 0]


def test_a_column_has_the_newest_value_known_and_a_segments_own_before_the_networks():
    start, end, revised = pd.to_datetime(["2024-01-02T00:00Z", "2024-01-03T00:00Z", "2024-01-02T12:00Z"])
    rows = pd.DataFrame({"segment_id": ["*", "s0001", "s0001"], "value": [1, 2, 3], "announced": [None, None, revised]})
    panel = make_panel(noise(72, 2), inputs=tidy.conform(rows.assign(name="toll", start=start, end=end), tidy.INPUTS))
    assert [cut(panel, f"2024-01-02T{hour}:00Z").own["toll"][0, -1].tolist() for hour in (11, 12)] == [[1, 2], [1, 3]]


@pytest.mark.parametrize(
    "content",
    [
        "time,toll,open\n2024-04-28,1.5,yes\n2024-04-29,,no\n2024-04-30,2,yes",
        "Tolls\n\nTIME;Toll;Open\n28.04.2024;1,5;TRUE\n29.04.2024;;FALSE\n\n30.04.2024;2;TRUE",
    ],
)
def test_a_row_of_inputs_holds_until_the_next(tmp_path, content):
    (tmp_path / "inputs.csv").write_text(content)
    project = Project.init(tmp_path / "p", readings(), inputs=tmp_path / "inputs.csv", timezone="UTC")
    project.ingest()
    rows = project.workspace.store.inputs.read()
    assert rows["value"].tolist() == [1, 0, 1, 1.5, 2]
    assert set(rows["end"] - rows["start"]) == {pd.Timedelta(days=1)}


def test_a_kind_that_means_roadworks_stays_roadworks(project_of):
    events = "segment_id,start,end,kind,size\na,2024-04-28,2024-04-29,Roadworks,big\nb,2024-04-28,2024-04-29,closure,"
    project = project_of({"obs.csv": readings(), "e.csv": events}, more='[[events]]\npaths = "e.csv"')
    project.ingest()
    rows = project.workspace.store.all_events().sort_values("segment_id")
    assert (rows["impact"].tolist(), rows["kind"].isna().all()) == ([0.3, 1], True)


def test_too_many_kinds_are_refused(project_of):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    events = pd.DataFrame({"kind": [f"match {n}" for n in range(21)], "start": "2024-04-28", "end": "2024-04-29"})
    with pytest.raises(InputError, match="21 kinds"):
        project.ingest(events=events)
    assert project.workspace.store.all_events().empty


def stored_events(project_of, content):
    files = {"obs.csv": readings(tuple("abcd")), "sites.csv": SITES, "events.csv": content}
    project = project_of(files, more=BLOCKS.partition("[[inputs]]")[0])
    project.ingest()
    return project.workspace.store.all_events()


@pytest.mark.parametrize("kind", ["marathon", "resurfacing"])
def test_an_event_that_closes_a_road_does_not_close_those_around_it(project_of, kind):
    rows = stored_events(project_of, f"kind,impact,start,end,latitude,longitude\n{kind},closed,2024-04-28,,52.5,13.4")
    assert rows[["segment_id", "impact"]].to_numpy().tolist() == [["a", 1]]


def test_two_events_that_start_together_both_count_and_size_0_cancels_a_closure(project_of):
    lines = ["match,6,2024-04-28,,,", "match,2,2024-04-28,,,", "run,0,2024-04-29,,a,1"]
    rows = stored_events(project_of, "\n".join(["kind,size,start,end,segment_id,impact", *lines]))
    assert (sorted(rows["size"]), rows["impact"].max()) == ([0, 2, 6], 0)


def test_an_accident_that_is_reported_afterwards_was_not_known_before(project_of):
    project = project_of({"obs.csv": readings()})
    project.ingest()
    events = pd.DataFrame({"kind": ["accident", "match"], "impact": [1, None], "segment_id": "a"})
    project.ingest(events=events.assign(start="2024-04-28 08:00", end="2024-04-28 12:00"))
    announced = project.workspace.store.all_events().set_index("kind")["announced"]
    assert announced.isna().to_dict() == {"accident": False, "match": True}


def test_the_readings_themselves_are_no_input(tmp_path):
    readings().rename(columns={"volume": "count"}).assign(toll=1).to_csv(tmp_path / "r.csv", index=False)
    project = Project.init(tmp_path / "p", tmp_path / "r.csv", inputs=tmp_path / "r.csv", timezone="UTC")
    assert project.config.inputs[0].columns == ["toll"]
    with pytest.raises(InputError, match="'count' holds readings"):
        with_settings(project, '"toll"', '["toll", "count"]').ingest()


def test_a_deleted_row_of_inputs_goes_and_an_export_reads_back(project_of):
    network = "time,end,segment_id,toll\n2024-04-28,,,1\n2024-04-29,,,2\n2024-04-30,,,3\n"
    files = {"obs.csv": readings(), "toll.csv": network + "2024-04-28,2024-04-29,a,9\n"}
    project = project_of(files, more='[[inputs]]\npaths = "toll.csv"', zone="UTC")
    project.ingest()
    stored = project.workspace.store.inputs.read()
    window = cut(load_panel(project.workspace.history(project.config.task())), "2024-04-29T08:00Z")
    assert window.own["toll"][0, -1].tolist() == [9, 2]
    project.export("inputs", project.folder / "toll.csv")
    project.ingest()
    pd.testing.assert_frame_equal(project.workspace.store.inputs.read(), stored)
    for content in (network, "time,toll\n"):
        (project.folder / "toll.csv").write_text(content)
        project.ingest()
        assert project.workspace.store.inputs.read()["value"].tolist() == [1, 2, 3]


def test_a_value_holds_until_its_change_is_announced(project_of):
    toll = "time,toll,announced\n2024-04-22,2,\n2024-04-29 12:00,5,2024-04-29 11:00\n"
    project = project_of({"obs.csv": readings(), "toll.csv": toll}, more='[[inputs]]\npaths = "toll.csv"', zone="UTC")
    project.ingest()
    panel = load_panel(project.workspace.history(project.config.task()))
    assert [cut(panel, f"2024-04-29T{hour}:00Z").own["toll"][0, -1, 0].item() for hour in (10, 11)] == [2, 5]
