"""Our own phrases for each kind of event. One that is listed twice is drawn twice as often.

They are few and plain, because a follower arrives more often with those. It does worse when told the side on which it
passes a landmark, which it takes for a turn, or to walk toward one, which it takes for the goal.
"""

TURN, SLIGHT_TURN, SAME_TURN, ABOUT_TURN = "turn {}", "turn {} slightly", "turn {} again", "turn around"

STRAIGHT = ("walk forward",)
ONWARD = ("keep walking", "continue walking")
# From each length on, a straight walk gets a further clause. A follower judges a distance by the words spent on it.
FURTHER = {5.0: "continue straight", 8.0: "keep walking"}
FEW_STEPS = ("walk a few steps", "take a few steps")
PASSES = ("walk past the {}", "walk past the {}", "go past the {}")
APPROACHES = ("walk towards the {}", "head towards the {}")
CLIMBS = {"up": ("walk up the stairs",), "down": ("walk down the stairs",)}

STARTS = ("start in the {}", "begin in the {}")
STARTS_OUTSIDE = ("start by the {}", "begin near the {}")
EXITS = ("exit the {}", "leave the {}")
CROSSINGS = ("walk through the {}", "walk through the {}", "go through the {}")
CORRIDOR_WALKS = ("walk down the {}", "walk down the {}", "go down the {}")
CORRIDOR_EXITS = ("cross the {}",)
ENTRIES = ("enter the {}", "enter the {}", "enter the {}", "walk into the {}", "go into the {}")
DOORWAY_ENTRIES = ("go through the doorway into the {}", "walk through the door into the {}")
ARRIVALS = ("walk to the {}", "walk to the {}", "go to the {}")
LOOKS = ("look into the {}", "take a look at the {}", "glance into the {}")
STAIRS_LOOKS = ("look at the {}", "take a look at the {}")
WHERE = (" on your {}", " on the {}", " to your {}")

STOPS = ("stop", "stop there", "wait there")
STOPS_IN_ROOM = ("stop in the {}", "stop in the {}", "wait in the {}")
STOPS_AT_STAIRS = ("stop by the {}", "wait by the {}")
STOPS_ON_STAIRS = ("stop on the {}", "wait on the {}")
STOPS_AFTER_STAIRS = {
    "up": ("stop at the top of the stairs", "wait at the top of the stairs"),
    "down": ("stop at the bottom of the stairs", "wait at the bottom of the stairs"),
}
STOPS_NEAR = ("stop near the {}", "wait by the {}", "stop by the {}", "stop next to the {}")
STOPS_IN_SIGHT = ("stop when you see the {}", "wait where you can see the {}", "stop once the {} is in view")
