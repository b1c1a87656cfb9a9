import shutil

import geopandas as gpd
import pandas as pd
import pytest
import shapely

from tests.making import readings, write
from traffic_tfm import InputError

LINE = shapely.LineString([(13.4, 52.5), (13.41, 52.5)])
ROAD = gpd.GeoDataFrame({"segment_id": ["007"], "lanes": [2], "length_m": [950.0]}, geometry=[LINE], crs=4326)


@pytest.fixture
def ingested(project_of):
    def ingest(name, content, settings="", more=""):
        project = project_of(
            {"obs.csv": readings(["007"], 1), name: content}, more=f'[[segments]]\npaths = "{name}"\n{settings}\n{more}'
        )
        project.ingest()
        return project

    return ingest


def links(project):
    return project.workspace.store.links.read().to_numpy().tolist()


@pytest.mark.parametrize("name", ["r.geojson", "r.gpkg", "r.zip", "r.parquet"])
def test_vector_files_in_a_projected_system(ingested, tmp_path, name):
    road = ROAD.to_crs(25833).assign(geometry=lambda r: r.force_3d(40))
    if name == "r.zip":
        (tmp_path / "shape" / "inner").mkdir(parents=True)
        road.to_file(tmp_path / "shape" / "inner" / "r.shp")
        shutil.make_archive(tmp_path / "r", "zip", tmp_path / "shape")
    else:
        (road.to_parquet if name == "r.parquet" else road.to_file)(tmp_path / name)
    [row] = ingested(name, (tmp_path / name).read_bytes()).segments().to_dict("records")
    assert (row["segment_id"], row["lanes"], row["length_m"]) == ("007", 2, 950)  # the attribute, not the chord's 680 m
    assert row["geometry"].equals_exact(LINE, 1e-7)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Latitude;Longitude\n007;52,5;13,4", shapely.Point(13.4, 52.5)),
        ("latitude;longitude;end_latitude;end_longitude\n007;52.5;13.4;52.5;13.41", LINE),
        (f"geometry\n007;{LINE.wkt}", LINE),
        (f"geometry\n007;{shapely.to_geojson(LINE)}", LINE),
        ("geometry\n007;52.5, 13.4", shapely.Point(13.4, 52.5)),
    ],
)
def test_geometry_in_a_table(ingested, text, expected):
    assert ingested("r.csv", "segment_id;" + text).segments().geometry[0].equals(expected)


@pytest.mark.parametrize("name", ["s.csv", "s.geojson", "s.gpkg", "s.parquet"])
def test_exported_segments_read_back_the_same(ingested, tmp_path, name):
    project = ingested("r.geojson", ROAD.to_json())
    project.export("segments", tmp_path / name)
    pd.testing.assert_frame_equal(ingested(name, (tmp_path / name).read_bytes()).segments(), project.segments())


@pytest.mark.parametrize(
    ("cells", "words"), [("13.4,52.5", "look swapped"), ("-122.3,37.5", "look swapped"), ("5820000,391000", "crs = ")]
)
def test_swapped_axes_and_a_missing_coordinate_system_get_a_message(ingested, cells, words):
    with pytest.raises(InputError, match=words):
        ingested("r.csv", f"segment_id,latitude,longitude\n007,{cells}")


def test_an_ids_lines_are_joined_and_never_multiply_its_readings(ingested):
    onward = "LINESTRING (13.41 52.5, 13.42 52.5)"
    project = ingested(
        "r.csv", f"segment_id;geometry;length_m\n007;{onward};700\n007;{LINE.wkt};690\n007;{LINE.wkt};690"
    )
    [row] = project.segments().to_dict("records")
    assert (row["geometry"].wkt, row["length_m"]) == ("LINESTRING (13.4 52.5, 13.41 52.5, 13.42 52.5)", 1390)
    assert len(project.observations()) == 24


def test_links_come_from_nodes_and_parallel_roads_stay_apart(ingested):
    project = ingested("r.csv", "segment_id,from_node,to_node\na,1,2\ntwin,1,2\nback,2,1\nb,2,3")
    assert links(project) == [["a", "b", "nodes"], ["twin", "b", "nodes"]]


def test_links_come_from_ends_that_touch_within_a_tolerance(ingested):
    ends = {
        "a": "13.4,52.5,13.41",
        "back": "13.41,52.5,13.4",
        "near": "13.4101,52.5,13.42",
        "apart": "13.421,52.5,13.43",
    }
    text = "segment_id,longitude,latitude,end_longitude,end_latitude\n" + "".join(
        f"{k},{v},52.5\n" for k, v in ends.items()
    )
    assert [link for link in links(ingested("r.csv", text)) if link[2] != "distance"] == [
        ["a", "near", "touching ends"]
    ]


def test_points_link_by_distance_unless_there_is_an_edge_list(ingested):
    points = "segment_id,latitude,longitude\na,52.5,13.4\nb,52.5,13.41\nfar,52.5,13.9"
    project = ingested("r.csv", points)
    assert links(project) == [["a", "b", "distance"], ["b", "a", "distance"]]
    settings = (project.folder / "traffic.toml").read_text() + '[[links]]\npaths = "edges.csv"'
    write(project.folder, {"edges.csv": "From ID;To ID\n007;far", "traffic.toml": settings})
    type(project)(project.folder).ingest()
    assert links(project) == [["007", "far", "edge list"]]


def test_a_thousands_separator_in_a_length_is_not_a_decimal_mark(ingested):
    project = ingested("r.csv", 'segment_id,length_m\n007,"2,100"\nb,830.5')
    assert project.segments()["length_m"].tolist() == [2100, 830.5]


def test_an_edit_to_a_shapefiles_attributes_is_ingested(project_of):
    project = project_of({"obs.csv": readings()}, more='[[segments]]\npaths = "roads.shp"')
    roads = gpd.GeoDataFrame(
        {"segment_id": ["a"], "name": ["Old Road"]}, geometry=[shapely.Point(13.4, 52.5)], crs=4326
    )
    roads.to_file(project.folder / "roads.shp")
    project.ingest()
    attributes = project.folder / "roads.dbf"
    attributes.write_bytes(attributes.read_bytes().replace(b"Old Road", b"New Road"))
    project.ingest()
    assert project.segments()["name"][0] == "New Road"
