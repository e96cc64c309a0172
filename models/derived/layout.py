"""The arrays that the windows' kernels work on.

An entity's history is a run of cells in order of time, each of which belongs to a series. A series is one
thing that is followed, such as the amounts by card, and it serves every window on that thing. A cell starts
as one event. When a series gets crowded, its cells are merged into slices of time.
"""

import numpy as np

COUNT, SUM, MEAN, STD, MIN, MAX, SINCE_LAST, DISTINCT = range(8)
# An event's numbers begin with these. `CLOCK` is the stream's, and `TURNED` says whether to turn rates round.
TIME, CLOCK, ROUTE, TURNED, FIRST_INPUT = range(5)

EXACT_CELLS = 256  # A series with no more is left as it is.
LEVELS = 32
REACH = 9 / 8  # A window's events are kept for this many times its length, for the rows that come late.

# `spread` is the sum of squared deviations. A series of distinct values uses the fields otherwise: `total`
# is the value's hash, `spread` the zero bits that end it, and `least` the time at which the value next came.
CELL = np.dtype(
    [("time", "<f8"), ("series", "<u4"), ("count", "<u4")]
    + [(name, "<f8") for name in ("total", "spread", "least", "greatest")]
)
# It takes the place of one cell, before the `room` for its own. One whose `count` is 0 has been forgotten.
# `name` is a hash, `used` numbers its last change among those of all entities, and `route` tells its shard.
ENTITY = np.dtype(
    [("name", "<u8"), ("used", "<i8"), ("latest", "<f8"), ("route", "<i8")]
    + [(name, "<i4") for name in ("group", "count", "room", "thin_at")]
)
# `top` and `slots` are what the pool and its table have given out, to forgotten entities too.
HEAD = np.dtype([(name, "<i8") for name in ("entities", "cells", "changes", "top", "slots")])

# The windows that go by the same fields. They and their series each stand together, from first to before end.
GROUP = np.dtype(
    [(name, "<i8") for name in ("first", "end", "first_feed", "end_feed", "place")] + [("reach", "<f8")]
)
# `since` is when it was added to a running stream, and `output` its place among the event's numbers.
WINDOW = np.dtype(
    [("length", "<f8"), ("since", "<f8")]
    + [(name, "<i8") for name in ("series", "aggregate", "turns", "output")]
)
# Which of an event's numbers goes into a series.
FEED = np.dtype([("series", "<i8"), ("input", "<i8")])
FORMULA = np.dtype([(name, "<i8") for name in ("is_ratio", "left", "right", "output")])
# All but `is_distinct` is room for the kernels' sums. Deviations are from `shift`, to keep them accurate.
SERIES = np.dtype(
    [
        (name, "<f8")
        for name in ("count", "total", "shift", "offset", "squares", "least", "greatest", "latest")
    ]
    + [("by_level", "<i8", LEVELS), ("kept", "<i8"), ("slice", "<f8"), ("is_distinct", "<i8")]
)
