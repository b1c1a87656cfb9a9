"""What a model is told about a day, in order. The calendar needs this without torch, and the model without pandas."""

DAY_FLAGS = (
    "holiday",
    "holiday_tomorrow",
    "holiday_yesterday",
    "rest_day",
    "school_holiday",
    "special_day",  # marked so in the user's calendar
    "calendar_available",
    "occasion",  # a holiday, a bridge day, a day of the year's end or a special day; it is never taken as usual
    "has_like",  # the store holds the same occasion of an earlier time
)
WORKING, LIKE_SATURDAY, LIKE_SUNDAY = 0, 1, 2  # the kinds of day
