import pandas as pd
import pytest

from tests.making import readings, write
from traffic_tfm import InputError

ROADS = (
    "segment_id,longitude,latitude,end_longitude,end_latitude\n"
    "east,13.40,52.5,13.41,52.5\nwest,13.41,52.5001,13.40,52.5001\neast2,13.41,52.5,13.42,52.5\n"
    "cross,13.405,52.495,13.405,52.505\n"
)
PERIOD = {"start_date": "2024-04-28T08:00:00Z", "end_date": "2024-04-28T12:00:00Z"}


@pytest.fixture
def with_events(project_of):
    def make(content, name="e.csv"):
        files = {"obs.csv": readings(["east"]), "roads.csv": ROADS, name: content}
        return project_of(files, more=f'[[segments]]\npaths = "roads.csv"\n[[events]]\npaths = "{name}"')

    return make


def events(project, *columns):
    project.ingest()
    return project.workspace.store.events.read()[list(columns)].astype(object).fillna("").to_numpy().tolist()


def zone(name, kind, points, event_type="work-zone", **more):
    core = {"event_type": event_type, "direction": "eastbound", "creation_date": "2024-04-20T00:00:00Z"}
    return {
        "id": name,
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": points},
        "properties": {"core_details": core, **PERIOD, **more},
    }


def test_wzdx_work_zones_snap_by_position_and_direction_and_detours_are_left_out(with_events):
    lanes = [
        {"type": "shoulder", "status": "closed"},
        *({"type": "general", "status": s} for s in ("closed", "open", "open", "open")),
    ]
    features = [
        zone("a", "LineString", [[13.402, 52.50005], [13.4102, 52.50005]], vehicle_impact="all-lanes-closed"),
        zone("b", "MultiPoint", [[13.409, 52.5], [13.401, 52.5]], vehicle_impact="some-lanes-closed", lanes=lanes),
        zone("c", "LineString", [[13.405, 52.5], [13.415, 52.5]], vehicle_impact="some-lanes-closed-merge-left"),
        zone("d", "LineString", [[13.402, 52.5], [13.408, 52.5]], "detour"),
        zone("e", "LineString", [[13.5, 52.6], [13.51, 52.6]], vehicle_impact="all-lanes-open"),
    ]
    project = with_events({"feed_info": {}, "type": "FeatureCollection", "features": features}, "feed.geojson")
    assert "1 of 4 events lie on no segment" in str(project.ingest())
    assert events(project, "event_id", "segment_id", "impact") == [
        ["a", "east", 1],
        ["b", "west", 0.25],
        ["c", "east", 0.5],
        ["c", "east2", 0.5],
        ["e", "", 0.1],
    ]
    assert events(project, "start", "end", "announced")[0] == [
        *map(pd.Timestamp, [*PERIOD.values(), "2024-04-20T00:00Z"])
    ]


@pytest.mark.parametrize(("direction", "expected"), [("WB", ["west"]), ("", ["east", "west"])])
def test_a_point_takes_the_nearest_road_in_its_direction(with_events, direction, expected):
    project = with_events(
        f"latitude,longitude,direction,start,end\n52.5,13.402,{direction},2024-04-28 08:00,2024-04-28 12:00"
    )
    assert events(project, "segment_id") == [[name] for name in expected]


def test_a_table_in_local_dates_includes_its_last_day(with_events):
    project = with_events("Segment_ID;Start;End;Impact\neast;02/04/2024;13/04/2024;Closed\nwest;20/04/2024 08:00;;25%")
    assert events(project, "start", "end", "impact") == [
        [pd.Timestamp("2024-04-01T22:00Z"), pd.Timestamp("2024-04-13T22:00Z"), 1],
        [pd.Timestamp("2024-04-20T06:00Z"), "", 0.25],
    ]
    with pytest.raises(InputError, match="row 2: 'severe' is not an impact"):
        with_events("segment_id,start,end,impact\neast,2024-04-02,2024-04-03,severe").ingest()


def test_works_that_are_over_stay_when_a_feed_drops_them_and_cancelled_ones_go(with_events):
    header, planned = "event_id,segment_id,start,end\n", "planned,east,2024-05-03,2024-05-04\n"
    project = with_events(header + "over,east,2024-04-25,2024-04-26\ncancelled,east,2024-05-02,2024-05-02\n" + planned)
    project.ingest()
    write(project.folder, {"e.csv": header + planned, "obs2.csv": readings(["east"], 1, "2024-05-02T00:00Z")})
    assert events(project, "event_id", "announced") == [["over", ""], ["planned", pd.Timestamp("2024-05-01T00:00Z")]]


def feed(*features):
    return {"feed_info": {}, "type": "FeatureCollection", "features": features}


def test_wzdx_zones_that_are_cancelled_done_early_or_broken_close_nothing_and_hold_up_no_other(with_events):
    line, shut = [[13.402, 52.5], [13.408, 52.5]], {"vehicle_impact": "all-lanes-closed"}
    done = zone("b", "LineString", line, event_status="completed", **shut)
    done["properties"]["core_details"]["update_date"] = "2024-04-28T10:00:00Z"
    features = [
        zone("a", "LineString", line, event_status="cancelled", **shut),
        done,
        zone("c", "LineString", line[:1], **shut),
        zone("d", "Point", None, **shut) | {"geometry": None},
        zone("e", "MultiPoint", [line[0]] * 2, lanes=[{"type": "general", "status": "closed"}]),
    ]
    found = events(with_events(feed(*features), "feed.geojson"), "segment_id", "impact", "end")
    assert [[segment, impact, end.hour] for segment, impact, end in found] == [
        ["east", 0, 12],
        ["east", 1, 10],
        ["", 1, 12],
        ["", 1, 12],
        ["east", 1, 12],
    ]


def test_a_feed_with_an_overdue_zone_keeps_the_past_of_those_that_it_drops(with_events):
    line = [[13.402, 52.5], [13.408, 52.5]]
    overdue = zone("overdue", "LineString", line, start_date="2024-03-01T00:00:00Z", end_date="2024-03-02T00:00:00Z")
    early = zone("early", "LineString", line, start_date="2024-04-29T00:00:00Z", end_date="2024-06-01T00:00:00Z")
    project = with_events(feed(overdue, zone("over", "LineString", line), early), "feed.geojson")
    project.ingest()
    write(project.folder, {"feed.geojson": feed(overdue)})
    assert [(name, f"{end:%m-%d}") for name, end in events(project, "event_id", "end")] == [
        ("overdue", "03-02"),
        ("over", "04-28"),
        ("early", "05-01"),  # where the readings end
    ]


def test_nightly_works_under_one_id_keep_every_night(with_events):
    nights = "".join(f"7,east,2024-04-{day} 22:00,2024-04-{day + 1} 05:00\n" for day in (22, 23, 24))
    assert [start.day for [start] in events(with_events("event_id,segment_id,start,end\n" + nights), "start")] == [
        22,
        23,
        24,
    ]


def test_a_correction_in_an_edited_file_leaves_no_history_even_beside_a_feed(project_of):
    closure = "segment_id,start,end\n{},2024-04-22,2024-04-25"
    files = {"obs.csv": readings(["east", "west"]), "e.csv": closure.format("east"), "feed.geojson": feed()}
    project = project_of(files, more='[[events]]\npaths = ["e.csv", "feed.geojson"]')
    project.ingest()
    write(project.folder, {"e.csv": closure.format("west").replace("04-25", "04-24")})
    assert events(project, "segment_id") == [["west"]]
