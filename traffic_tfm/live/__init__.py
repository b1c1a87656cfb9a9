"""A running project: its model and recent readings in memory, its stored runs, their scores, and upkeep."""
