"""What a model is told about a day, in order. The calendar needs this without torch, and the model without pandas."""

DAY_FLAGS = (
    "holiday",
    "holiday_tomorrow",
    "holiday_yesterday",
    "holiday_a_week_ago",
    "rest_day",
    "bridge_day",
    "year_end",
    "school_holiday",
    "special_day",
    "calendar_available",
)
