"""`site-mcp import` and `site-mcp export`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from peers import HERE
from site_maps.served import GIF, alone, attempt, names, run

MAPS = HERE / "site_maps"
DEPOT, TOWER = ((MAPS / name).read_text("utf-8") for name in ("depot.building.yaml", "tower_nav.yaml"))
saved_in_any_way = pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)


@pytest.fixture
def database(tmp_path):
    return tmp_path / "site.db"


@pytest.fixture
def site(database):
    """It is running already when a test imports."""
    with alone(database) as site:
        yield site


@pytest.fixture
def load(database, tmp_path):
    def load(name: str, text: str, *arguments: str, encoding="utf-8", newline="\n") -> list[int]:
        (tmp_path / name).write_text(text, encoding, newline=newline)
        return changes(run(database, "import", tmp_path / name, *arguments))

    return load


def changes(report: str) -> list[int]:
    """Added, updated and removed."""
    return [int(number) for number in re.findall(r"\d+", report.splitlines()[-1])[:3]]


def entities(database: Path, kind: str) -> list[str]:
    exported = json.loads(run(database, "export"))["entities"]
    return sorted(names([it for it in exported if it["entity_type"] == kind and not it.get("removed")]))


def at(x: float, y: float) -> dict:
    return {"x_m": x, "y_m": y, "pose": {"frame": "map", "x_m": x, "y_m": y}}


def nav_graph(**places: float) -> str:
    """A lane from the first place to the second, both on the x axis."""
    level = {"vertices": [[x, 0, {"name": name}] for name, x in places.items()], "lanes": [[0, 1, {}]]}
    return yaml.safe_dump({"building_name": "tower", "levels": {"L1": level}})


def building(system: str, vertices: dict[str, tuple], *lanes: tuple[int, int, int]) -> str:
    """Each lane is two vertices and a graph."""
    level = {"vertices": [[x, y, 0, name] for name, (x, y) in vertices.items()]}
    level["lanes"] = [[a, b, {"bidirectional": [4, True], "graph_idx": [2, graph]}] for a, b, graph in lanes]
    return yaml.safe_dump({"name": "mill", "coordinate_system": system, "levels": {"L1": level}})


def home() -> dict:
    lamp = {"id": "d1", "name": "LCT015", "name_by_user": "Reading lamp", "area_id": "salon"}
    lamp |= {"manufacturer": "Acme", "serial_number": "SERIAL-1", "connections": [["mac", "MAC-1"]]}
    light = {"entity_id": "light.reading", "device_id": "d1", "name": None, "original_name": "Light"}
    return {
        "floor": {"floors": [{"floor_id": "ground", "name": "Ground", "level": 0, "aliases": []}]},
        "area": {
            "areas": [
                {"id": "salon", "name": "Séjour", "floor_id": "ground", "aliases": ["Lounge"]},
                {"id": "porch", "name": "Porch"},
            ]
        },
        "device": {
            "devices": [lamp, {"id": "d2", "name": "Probe", "name_by_user": None, "area_id": "salon"}],
            "child_devices": [{"id": "d3", "name": "Socket", "parent_device_id": "d1", "area_id": "porch"}],
            "deleted_devices": [{"id": "d4", "name": "Thrown away"}],
        },
        "entity": {
            "entities": [
                light,
                {"entity_id": "sensor.signal", "device_id": "d1", "disabled_by": "user"},
                {"entity_id": "sensor.cold", "device_id": "d2", "name": "Cold", "area_id": "porch"},
            ]
        },
    }


def save_home(folder: Path, registries: dict, encoding="utf-8", newline="\n") -> Path:
    storage = folder / "config" / ".storage"
    storage.mkdir(parents=True, exist_ok=True)
    (storage / "auth").write_text('{"data": {"token": "TOKEN-1"}}')
    for kind, data in registries.items():
        key = f"core.{kind}_registry"
        text = json.dumps({"version": 1, "key": key, "data": data}, indent=2, ensure_ascii=False)
        (storage / key).write_text(text, encoding, newline=newline)
    return storage.parent


@saved_in_any_way
def test_a_building_map(site, load, database, encoding, newline):
    load("depot.building.yaml", DEPOT, encoding=encoding, newline=newline)
    assert entities(database, "room") == ["Büro", "bay", "exit", "store"]
    assert (entities(database, "home"), entities(database, "zone")) == (["depot"], ["L1"])
    assert site.route("bay", "exit") == ["bay", "gate", "shutter", "store", "exit"]
    assert site.route("store", "bay") == ["store", "shutter", "gate", "bay"]
    assert site.route("exit", "store") == ["exit", "bay", "gate", "shutter", "store"]
    assert site.route("bay", "buro") == []
    assert site("get_room_connections", from_room="bay", to_room="exit")["distance_m"] == 30
    assert site.entity("exit")["content"] == at(20, -10)
    assert site.entity("bay")["source_type"] == "imported"


def test_a_charger_is_found_by_search(site, load):
    load("depot.building.yaml", DEPOT)
    assert site.search("charger") == ["bay"]


@saved_in_any_way
def test_a_nav_graph(site, load, encoding, newline):
    load("0.yaml", TOWER, encoding=encoding, newline=newline)
    assert site.route("lobby", "201") == ["lobby", "Lift A", "ward door", "ward", "201"]
    assert site.route("ward", "lobby") == ["ward", "ward door", "Lift A", "lobby"]
    assert site.route("201", "ward") == []


def test_a_nav_graph_with_no_building_name_is_read_or_refused(database, tmp_path):
    (tmp_path / "0.yaml").write_text(TOWER.replace("building_name: tower", "building_name:"))
    done = attempt(database, "import", tmp_path / "0.yaml")
    assert "building_name" in done.stderr or entities(database, "room") == ["201", "lobby", "ward"]


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "unmarked"])
def test_a_lift_of_a_building_map_is_found_by_its_place(site, load, marked):
    def level(room: str) -> dict:
        cabin = [5, 0, 0, "", {"lift_cabin": [1, "Hoist"]} if marked else {}]
        return {"vertices": [[0, 0, 0, room], cabin], "lanes": [[0, 1, {"bidirectional": [4, True]}]]}

    lift = {"x": 5, "y": 0, "yaw": 0, "width": 2, "depth": 2, "lowest_floor": "L1", "highest_floor": "L2"}
    building = {"name": "mill", "coordinate_system": "cartesian_meters"}
    building["levels"] = {"L1": level("yard"), "L2": level("loft")}
    building["lifts"] = {"Hoist": lift | {"level_doors": {"L1": ["front"], "L2": ["front"]}}}
    load("mill.building.yaml", yaml.safe_dump(building))
    assert site.route("yard", "loft") == ["yard", "Hoist", "loft"]


def test_a_restricted_door_of_an_import_is_on_no_route(site, load, database):
    load("depot.building.yaml", DEPOT)
    exported = json.loads(run(database, "export"))
    gate = site.entity("gate")["id"]
    locked = {"id": gate, "entity_type": "door", "name": "gate", "allowed_callers": ["ana"]}
    load("lock.json", json.dumps({"format": exported["format"], "entities": [locked]}))
    assert (site.route("bay", "store"), site.route("store", "bay")) == ([], ["store", "exit", "bay"])
    assert gate not in json.dumps([site("get_entity", entity_id=room) for room in ("bay", "store")])


def test_importing_again_updates_and_keeps_what_people_added(site, load, database):
    load("depot.building.yaml", DEPOT)
    site.update("store", name="Stock room", content={"shelves": 4})
    site.relate(site.add("device", "Scale")["id"], "located_in", "Stock room")
    before = run(database, "export")
    assert load("depot.building.yaml", DEPOT) == [0, 0, 0]
    assert run(database, "export") == before

    changed = DEPOT.replace("[200, 0, 0, store]", "[250, 0, 0, store]").replace("Büro", "yard")
    load("depot.building.yaml", changed.replace("[4, false]", "[4, true]"))
    assert entities(database, "room") == ["Stock room", "bay", "exit", "yard"]
    assert site.entity("Stock room")["content"] == at(25, 0) | {"shelves": 4}
    assert site.devices_in("Stock room") == {"Scale"}
    assert site.route("exit", "Stock room") == ["exit", "Stock room"]


def test_a_later_map_under_another_file_name_replaces_the_earlier(site, load):
    load("depot.building.yaml", DEPOT)
    load("depot (1).building.yaml", re.sub(r".*\[2, 3, .*\n", "", DEPOT))
    assert site.route("store", "exit") == []


def test_two_graphs_of_one_building_share_its_places(site, load, database):
    load("0.yaml", nav_graph(lobby=0, shop=1))
    load("1.yaml", nav_graph(lobby=0, bar=1))
    assert entities(database, "room") == ["bar", "lobby", "shop"]
    load("1.yaml", nav_graph(terrace=0, bar=1))
    assert site.route("lobby", "shop") == ["lobby", "shop"]


def test_a_route_keeps_to_one_graph_of_a_building_map(site, load):
    vertices = {"A": (0, 0), "B": (1, 0), "C": (2, 0)}
    load("mill.building.yaml", building("cartesian_meters", vertices, (0, 1, 0), (1, 2, 1)))
    assert [site.route(*ends) for ends in ("AB", "BC", "AC")] == [["A", "B"], ["B", "C"], []]
    load("mill.building.yaml", building("cartesian_meters", vertices, (0, 1, 0), (1, 2, 1), (0, 1, 1)))
    assert site.route("A", "C") == ["A", "B", "C"]


def test_a_route_keeps_to_one_nav_graph(site, load):
    load("0.yaml", nav_graph(A=0, B=1))
    load("1.yaml", nav_graph(B=1, C=2))
    assert [site.route(*ends) for ends in ("AB", "BC", "AC")] == [["A", "B"], ["B", "C"], []]


def test_vertices_of_one_name_that_are_far_apart_are_two_places(site, load, database):
    load("0.yaml", nav_graph(A=0, charger=1))
    load("1.yaml", nav_graph(C=90, charger=91))
    assert entities(database, "room") == ["A", "C", "charger", "charger"]
    ends = [site("get_room_connections", from_room=room)["connections"][0]["to_room"] for room in "AC"]
    assert [site.entity(end["id"])["content"] for end in ends] == [at(1, 0), at(91, 0)]
    assert load("1.yaml", nav_graph(C=90, charger=91)) == load("0.yaml", nav_graph(A=0, charger=1)) == [0] * 3


def test_a_shared_vertex_stays_one_place_only_if_it_moves_in_each_graph(site, database, tmp_path):
    def places_named_b(*xs: float) -> int:
        for number, x in enumerate(xs):
            (tmp_path / f"{number}.yaml").write_text(nav_graph(A=0, B=x))
        run(database, "import", tmp_path / "0.yaml", tmp_path / "1.yaml")
        return entities(database, "room").count("B")

    assert places_named_b(5, 5) == 1
    site.update("B", content={"shelves": 4})
    assert (places_named_b(9, 9), site.entity("B")["content"]) == (1, at(9, 0) | {"shelves": 4})
    assert places_named_b(9, 100) == 2


def test_a_building_in_degrees_has_distances_and_says_what_it_lacks(site, database, tmp_path):
    file = tmp_path / "mill.building.yaml"
    file.write_text(building("wgs84", {"A": (25, 60), "B": (25.001, 60)}, (0, 1, 0)))
    assert "no poses" in run(database, "import", file)
    metres = site("get_room_connections", from_room="A", to_room="B")["distance_m"]
    assert metres == pytest.approx(55.7, abs=0.2)


def test_removing_a_door_closes_its_passage(site, load):
    load("depot.building.yaml", DEPOT)
    site("remove_entity", entity_id="gate")
    assert (site.route("bay", "store"), site.route("store", "bay")) == ([], ["store", "exit", "bay"])


def test_a_name_keeps_two_buildings_apart(load, database):
    load("depot.building.yaml", DEPOT, "--name", "North")
    load("depot.building.yaml", DEPOT, "--name", "South")
    assert entities(database, "home") == ["North", "South"]
    assert entities(database, "room").count("bay") == 2


@saved_in_any_way
def test_home_assistant(site, database, tmp_path, encoding, newline):
    run(database, "import", save_home(tmp_path, home(), encoding, newline))
    assert (site.devices_in("sejour"), site.devices_in("porch")) == ({"Reading lamp"}, {"Probe", "Socket"})
    assert "Ground" in [
        it["to_entity"]["name"] for it in site("get_entity", entity_id="sejour")["relationships"]
    ]
    lamp = site("find_device_controls", device_name="reading lamp")
    assert (lamp["services"], lamp["device"]["content"]["manufacturer"]) == (["light"], "Acme")
    assert lamp["controls"] == [{"name": "Light", "type": "unknown", "value": None, "writable": True}]
    assert not site("find_device_controls", device_name="probe")["controls"][0]["writable"]
    assert site.search("lounge") == ["Séjour"]
    assert not re.findall("SERIAL-1|MAC-1|TOKEN-1|Thrown away", run(database, "export"))


def test_a_child_device_is_in_its_parents_area_and_an_alias_names_the_room(site, database, tmp_path):
    registries = home()
    registries["device"]["child_devices"][0]["area_id"] = None
    run(database, "import", save_home(tmp_path, registries))
    assert site.devices_in("lounge") == {"Reading lamp", "Socket"}


def test_home_assistant_again(site, database, tmp_path):
    registries = home()
    run(database, "import", save_home(tmp_path, registries))
    assert changes(run(database, "import", tmp_path / "config" / ".storage")) == [0, 0, 0]
    lamp = site.entity("Reading lamp")["id"]
    registries["device"]["devices"][0] |= {"name_by_user": "Lantern", "area_id": "porch"}
    del registries["device"]["child_devices"]
    run(database, "import", save_home(tmp_path, registries))
    assert (site.devices_in("sejour"), site.devices_in("porch")) == (set(), {"Probe", "Lantern"})
    assert site.entity("Lantern")["id"] == lamp
    refused = attempt(database, "import", tmp_path / "config" / ".storage" / "auth")
    assert refused.returncode == 1 and "was not opened" in refused.stderr


def archive(*items: dict, **more) -> str:
    return json.dumps({"format": "fleet-site", "version": 1, "entities": items} | more)


SHED = {"id": "s1", "entity_type": "room", "name": "Shed"}
DANGLING = {"from_entity_id": "s1", "to_entity_id": "nowhere", "relationship_type": "connects_to"}
BAD_FILES = {
    "empty": (b"", "bad"),
    "cut short": (DEPOT[: DEPOT.index("graph_idx")].encode(), "bad:"),
    "no such vertex": (DEPOT.replace("[4, 0, {", "[4, 99, {").encode(), "99"),
    "latin-1": (DEPOT.encode("latin-1"), "UTF-8"),
    "another program's": (b'{"robots": {}}', "not an export"),
    "newer": (archive(version=99).encode(), "later version"),
    "dangling": (archive(SHED, relationships=[DANGLING]).encode(), "nowhere"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_changes_nothing(database, tmp_path, kind):
    before, (content, cause) = run(database, "export", "--example"), BAD_FILES[kind]
    (tmp_path / "bad").write_bytes(content)
    refused = attempt(database, "import", MAPS / "tower_nav.yaml", tmp_path / "bad")
    assert refused.returncode == 1 and cause in refused.stderr
    assert run(database, "export") == before


def test_an_export_imports_back_whole(database, tmp_path):
    with alone(database, "--example") as site:
        site.update("Lab", content={"height": 2.85, "sign": "危険 \u2028\n"})
        site.add("device", "Safe", ["local"])
        site("add_device_image", device_id="Safe", image_data=GIF)
        site("remove_entity", entity_id="Coffee machine")
    run(database, "import", MAPS / "tower_nav.yaml")
    exported, copy = run(database, "export"), tmp_path / "copy.db"
    (tmp_path / "site.json").write_text(exported, "utf-8-sig", newline="\r\n")
    run(copy, "import", tmp_path / "site.json")
    assert run(copy, "export") == exported
    assert changes(run(copy, "import", tmp_path / "site.json", MAPS / "tower_nav.yaml")) == [0, 0, 0]
    with alone(copy) as site:
        assert site.result("get_entity", entity_id="Image of Safe")["content"][1]["data"] == GIF
        assert site.entity("Safe")["allowed_callers"] == ["local"]
        assert site("get_entity_history", entity_id="Coffee machine")["count"] == 2
        assert site.route("ward", "lobby") == ["ward", "ward door", "Lift A", "lobby"]


def test_an_edited_export_is_applied_or_refused(site, database, tmp_path):
    site.add("room", "Shed")
    (tmp_path / "site.json").write_text(run(database, "export").replace("Shed", "Barn"))
    done = attempt(database, "import", tmp_path / "site.json")
    assert entities(database, "room") == (["Barn"] if done.returncode == 0 else ["Shed"])


def test_an_edit_takes_effect_whatever_version_a_file_gave(site, database, tmp_path):
    (tmp_path / "site.json").write_text(archive(SHED | {"version": "v1"}))
    done = attempt(database, "import", tmp_path / "site.json")
    if done.returncode == 0:
        site.update("s1", name="Barn")
        assert site.entity("s1")["name"] == "Barn"
    else:
        assert "version" in done.stderr


def test_pictures_keep_awkward_names_as_text(site, database):
    awkward = ['Say "hi" \\', "a]) --> b[<i>#35;", "R&D {x|y} `küche`", "end"]
    rooms = [site.add("room", name)["id"] for name in awkward]
    site.relate(rooms[0], "connects_to", rooms[1], one_way=True)
    site.relate(rooms[2], "connects_to", site.add("room", "Secret", ["local"])["id"])

    first, *nodes, edge, last = run(database, "export", "--format", "dot").splitlines()
    labels = [
        re.fullmatch(r'  n\d+ \[label="((?:[^"\\]|\\.)*)\\n\(room\)", shape=box\];', it)[1] for it in nodes
    ]
    assert [re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&") for label in labels] == awkward
    assert (first, edge, last) == ("digraph site {", '  n1 -> n2 [label="connects_to"];', "}")

    first, *nodes, edge = run(database, "export", "--format", "mermaid").splitlines()
    labels = [re.fullmatch(r'  n\d+\["((?:[\w ]|#\d+;)*) \(room\)"\]', node)[1] for node in nodes]
    assert [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in labels] == awkward
    assert (first, edge) == ("flowchart LR", "  n1 -->|connects_to| n2")
