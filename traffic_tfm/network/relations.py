"""How one segment can stand to another. The model needs this without scipy, and the network without torch."""

KINDS = ("ahead", "behind", "two_ahead", "two_behind", "near")
DISTANCE_EDGES_M = (300, 1000)
BANDS = len(DISTANCE_EDGES_M) + 1  # an unknown distance counts as the last

# A relation is UNRELATED, ITSELF, or FIRST + kind * BANDS + band.
UNRELATED, ITSELF, FIRST = 0, 1, 2
RELATIONS = FIRST + len(KINDS) * BANDS
