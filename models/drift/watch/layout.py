"""All that is kept about one column. A record of zeros is a column that has had no value yet."""

import numpy as np

BLOCK = 128  # Rows are judged this many at a time, at fixed places in the stream.

# A channel is one series that describes a column. These have a figure for each block,
MISSING, BELOW, ABOVE, NOVEL, LEVEL, SPREAD = range(6)
SERIES = 6
# and these measure how long something has lasted: no value, one value, and a category's absence.
GAP, STUCK, VANISHED = range(6, 9)
CHANNELS = 9
UNIT = CHANNELS  # Changes of unit are counted together, whichever channel shows them.

WINDOWS = (1, 3, 6)  # in blocks
LONGEST = WINDOWS[-1]
RING = 2 * LONGEST  # A window is learned only once the next has passed it.

# What a reference holds on the figures of one window. STEPS is the mean squared difference of neighbours.
COUNT, MEAN, VARIANCE, STEPS, LATEST, LOWEST, HIGHEST = range(7)
FIGURES = 7
# What is known of a column's ordinary gaps, or runs of one value.
RUNS, RUN_ROWS, RUN_SQUARES, LONGEST_RUN = range(4)
RESTING = 3  # A column rests by habit if its typical row lies in a longer run of one value than this.
STEADY = 0.25  # A steady column's blocks vary less than this share of what its rows do within one.

ORDINARY, FORWARD, IDENTIFIER = range(3)  # roles; a counter and a clock both run forward

SENTINEL_REPEATS = 4  # Strays that repeat one value this often are a sentinel.
VALUE_SLOTS = 2048
# A value in the table ages from fresh to known, so that a fault's values stay novel for a while.
UNSEEN, FRESH, WAITING, KNOWN = range(4)
CODES = 128  # the categories that are followed one by one
CODE_RING = 8
SAMPLE_ROWS = 128

STRETCH = 32  # rows that make one remembered state
STRETCHES = 32  # that wait to be remembered, in case they turn out to follow a change
SPANS = 8
REGIMES = 48  # A stream that has had more is restless, and its columns are remembered only one by one.
OF_LEVEL, OF_SPREAD, NOISE = range(3)

LARGEST = 1e150  # Values are cut off here, so that their squares stay finite.

COLUMN = np.dtype(
    [
        ("blocks", "i8"),  # since its first value
        ("first_row", "i8"),
        ("seen", "i8"),  # values
        ("role", "i8"),
        # Runs. Entry 0 is for gaps, and entry 1 for one repeated value.
        ("last", "f8"),
        ("run", "f8", (2,)),
        ("overlong", "f8", (2,)),  # the length of the latest run past its limit
        ("overlong_end", "f8", (2,)),
        ("habit", "f8", (2, 4)),
        ("stuck_at", "f8"),
        # Numbers. The bounds lie a margin beyond the range, and a value past them is a stray.
        ("valued_blocks", "i8"),
        ("low", "f8"),
        ("high", "f8"),
        ("lower_bound", "f8"),
        ("upper_bound", "f8"),
        ("variance", "f8"),  # within a block
        ("step", "f8"),
        ("stray", "f8", (2,)),  # the latest below, and above
        ("stray_repeats", "f8", (2,)),
        ("rises", "f8"),
        ("falls", "f8"),
        ("wraps", "f8"),
        ("previous", "f8"),
        ("previous_mean", "f8"),
        ("advances", "i8"),  # blocks in a row that lay wholly ahead, or were all new categories
        ("values", "u1", (VALUE_SLOTS,)),
        ("is_dense", "i8"),  # It has so many values that the table tells nothing.
        # Categories. Codes come in order, so one number for each age says which have been seen.
        ("codes_seen", "f8", (KNOWN + 1,)),
        ("code_share", "f4", (CODES,)),
        ("code_peak", "f4", (CODES,)),
        ("code_absent", "f4", (CODES,)),
        ("code_longest", "f4", (CODES,)),
        ("code_ring", "u1", (CODE_RING, CODES)),
        ("vanished", "i8"),
        # The channels.
        ("present", "f8", (RING,)),
        ("ring", "f8", (SERIES, RING)),
        ("reference", "f8", (SERIES, len(WINDOWS), FIGURES)),
        ("zeros", "i8", (SERIES,)),  # blocks in a row whose figure was 0
        ("strength", "f8", (CHANNELS,)),  # the evidence, over what an alarm needs
        ("age", "f8", (CHANNELS,)),  # the rows that it rests on
        ("usual", "f8", (CHANNELS,)),
        ("now", "f8", (CHANNELS,)),
        ("is_open", "u1", (CHANNELS,)),
        ("is_gross", "u1", (CHANNELS,)),
        # Memory.
        ("sample", "f8", (SAMPLE_ROWS,)),
        ("stretches", "f8", (STRETCHES, 3)),
        ("spans", "f8", (2, SPANS + 1, 2)),
        ("regimes", "f8", (REGIMES,)),
        ("n_spans", "i8", (2,)),
    ],
    align=True,
)
