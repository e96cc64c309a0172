from collections import deque

from thalweg.workers.replay.label_delay import delay_labels

# Row 2 has no label, and rows 3 and 4 could not be read.
ROWS = [(0, "a", "A"), (1, "b", "B"), (2, "c", None), (5, "f", "F"), (6, "g", "G")]


def test_a_label_follows_the_row_so_many_on_or_else_the_end():
    orders = {delay: "".join(delay_labels(ROWS, delay)) for delay in (0, 1, 3, 99)}
    assert orders == {0: "aAbBcfFgG", 1: "abAcBfgFG", 3: "abcfABgFG", 99: "abcfgABFG"}


def test_labels_wait_from_one_piece_of_a_table_to_the_next():
    waiting = deque()
    pieces = ["".join(delay_labels(piece, 1, waiting)) for piece in (ROWS[:2], ROWS[2:])]
    assert (pieces, len(waiting)) == (["abA", "cBfgF"], 1)
