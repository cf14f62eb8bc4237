import pytest

from lilymix.tours.events.graph import Viewpoint, route_on_graph
from lilymix.tours.language.route import Enter, Pass, Place, Stairs, Start, Stop, Turn, Walk


def told(path, heading=0):
    return [event for event in route_on_graph(path, heading).events if not isinstance(event, Walk)]


def test_a_path_gives_its_opening_turn_its_doors_and_its_corners_in_order():
    rooms = {(0, 0, 0): "kitchen", (2, 0, 0): "kitchen", (4, 0, 0): "hallway", (4, 3, 0): "hallway"}
    assert told([Viewpoint(*item) for item in rooms.items()]) == [
        Start(0, Place("kitchen")),
        Turn(0, 90),
        Enter(1.5, Place("hallway")),
        Turn(2, -90),
        Stop(3),
    ]


@pytest.mark.parametrize(("rise", "found"), [(1, [Stairs(1.5, "up")]), (-1, [Stairs(1.5, "down")]), (0.1, [])])
def test_stairs_come_from_the_height_and_a_landing_does_not_end_them(rise, found):
    path = [Viewpoint((0, 2 * index, rise * level)) for index, level in enumerate([0, 0, 1, 1, 2])]
    assert told(path)[1:-1] == found


def test_a_landmark_that_many_views_show_is_passed_or_stopped_by():
    couch, bed, far_plant = [("couch", -90)] * 4, [("bed", 0)] * 6, [("plant", 90)]
    path = [
        Viewpoint((0, 0, 0)),
        Viewpoint((0, 2, 0), sightings=couch + far_plant),
        Viewpoint((0, 4, 0), sightings=bed),
    ]
    assert told(path)[1:] == [Pass(1, "couch", "left"), Stop(2, "bed")]


@pytest.mark.parametrize(("bed_views", "landmark"), [(4, "bed"), (3, "plant")])
def test_the_stop_is_by_decor_only_where_nothing_else_is_near(bed_views, landmark):
    goal = Viewpoint((0, 2, 0), sightings=[("plant", 90)] * 8 + [("bed", 0)] * bed_views)
    assert told([Viewpoint((0, 0, 0)), goal])[-1] == Stop(1, landmark)


def test_decor_is_passed_only_where_it_counts_as_any_other_landmark():
    path = [Viewpoint((0, 0, 0)), Viewpoint((0, 2, 0), sightings=[("plant", 90)] * 4), Viewpoint((0, 4, 0))]
    assert told(path)[1:] == [Stop(2)]
    assert Pass(1, "plant", "right") in route_on_graph(path, 0, decor=()).events


def test_a_walk_leads_toward_what_is_ahead_from_its_first_step_to_its_last():
    path = [
        Viewpoint((0, 0, 0), sightings=[("bed", 90), ("chair", 10), ("window", 350)]),
        Viewpoint((0, 2, 0), sightings=[("bed", 0), ("chair", 30), ("window", 0)]),
        Viewpoint((0, 4, 0)),
    ]
    assert [event.toward for event in route_on_graph(path, 0).events if isinstance(event, Walk)] == ["window"]


def test_a_path_of_one_viewpoint_starts_and_stops():
    assert told([Viewpoint((0, 0, 0), "office")]) == [Start(0, Place("office")), Stop(0)]
