"""Reading a row and adding it to a node's running statistics."""

import math

from thalweg.models.core.compiled import Floats, Records, inlined, inner
from thalweg.models.trees.structure.categories import count_categories
from thalweg.models.trees.structure.layout import CODES, NONE, NUMBERS, STANDARD, TERMS, Model

# The rows of a block: one class's numeric statistics at one node.
WEIGHT, MEAN, SQUARES, LOW, HIGH = range(5)
BLOCK_ROWS = 5
# The rows of `Model.scales`.
SEEN, CENTRE, VARIANCE, PRECISION = range(4)
SCALE_ROWS = 4

# Larger magnitudes count as missing, so that sums of weighted squares stay finite.
MAX_VALUE = 1e100
MAX_WEIGHT = 1e50
MAX_CODE = 2**31 - 1

_SCALE_MEMORY = 1000.0
_LARGEST_OFFSET = 30.0  # in standard deviations: one wild value at most doubles a settled variance
_LARGEST_SCORE = 4.0  # in standard deviations, so that an outlier cannot outvote the tree
_TINY = 1e-300


@inlined
def read_row(model: Model, rows: Floats, row: int) -> int:
    """Make a row the current one, as NUMBERS (NaN if none) and CODES (NONE). Return how many codes it has."""
    by_column, nominal = model.by_column, model.nominal
    n_codes = 0
    for column in range(len(nominal)):
        value = rows[row, column]
        is_number = (abs(value) <= MAX_VALUE) & (not nominal[column])
        is_code = (value >= 0.0) & (value <= MAX_CODE) & nominal[column]
        by_column[NUMBERS, column] = value if is_number else math.nan
        by_column[CODES, column] = value if is_code else -1.0
        n_codes += is_code
    return n_codes


@inlined
def extend_to_row(model: Model, label: int) -> None:
    """Bring the current row's columns and class into use."""
    head = model.head[0]
    head.n_classes = max(head.n_classes, label + 1)
    for column in range(head.width, len(model.nominal)):
        if model.by_column[CODES, column] != NONE or not math.isnan(model.by_column[NUMBERS, column]):
            head.width = column + 1


@inner
def update_scales(scales: Floats, by_column: Floats, width: int) -> None:
    """Track each column's mean and variance over about the last `_SCALE_MEMORY` values."""
    # Three loops: one would need so many checks for overlap that narrow rows would skip its vector form.
    for column in range(width):
        offset = by_column[NUMBERS, column] - scales[CENTRE, column]
        limit = _LARGEST_OFFSET / math.sqrt(scales[PRECISION, column])
        by_column[TERMS, column] = limit if offset > limit else -limit if offset < -limit else offset
    for column in range(width):
        offset = by_column[TERMS, column]
        present = offset == offset
        seen = min(scales[SEEN, column] + (1.0 if present else 0.0), _SCALE_MEMORY)
        rate, offset = (1.0 / seen, offset) if present else (0.0, 0.0)
        scales[SEEN, column] = seen
        scales[CENTRE, column] += rate * offset
        scales[VARIANCE, column] = (1.0 - rate) * (scales[VARIANCE, column] + rate * offset * offset)
    for column in range(width):
        variance = scales[VARIANCE, column]
        scales[PRECISION, column] = 1.0 / variance if variance > 1e-100 else 0.0


@inner
def standardise(scales: Floats, by_column: Floats, width: int) -> None:
    for column in range(width):
        score = (by_column[NUMBERS, column] - scales[CENTRE, column]) * math.sqrt(scales[PRECISION, column])
        by_column[STANDARD, column] = (
            min(max(score, -_LARGEST_SCORE), _LARGEST_SCORE) if score == score else 0.0
        )


@inner
def add_numbers(block: Floats, by_column: Floats, width: int, weight: float) -> None:
    """Welford's update, without branches so that it vectorises."""
    for column in range(width):
        value = by_column[NUMBERS, column]
        present = value == value
        added = weight if present else 0.0
        offset = value - block[MEAN, column] if present else 0.0
        total = block[WEIGHT, column] + added
        share = added / max(total, _TINY)
        block[SQUARES, column] += added * (1.0 - share) * offset * offset
        block[MEAN, column] += share * offset
        block[WEIGHT, column] = total
        low, high = block[LOW, column], block[HIGH, column]
        block[LOW, column] = value if value < low else low
        block[HIGH, column] = value if value > high else high


@inner
def _new_block(head_array: Records, blocks: Floats) -> int:
    head = head_array[0]
    block: int = head.free_block
    head.free_block = int(blocks[block, 0, 0])
    head.n_blocks += 1
    for row in range(BLOCK_ROWS):
        blank = math.inf if row == LOW else -math.inf if row == HIGH else 0.0
        for column in range(blocks.shape[2]):
            blocks[block, row, column] = blank
    return block


@inlined
def observe(model: Model, node: int, label: int, weight: float, n_codes: int) -> None:
    """Add the current row to a node's feature statistics. There must be room for a block and its cells."""
    if model.block_of[node, label] == NONE:
        model.block_of[node, label] = _new_block(model.head, model.blocks)
    add_numbers(model.blocks[model.block_of[node, label]], model.by_column, model.head[0].width, weight)
    if n_codes:
        count_categories(model, node, label, weight)
    model.nodes[node].observed += weight
    model.nodes[node].events += 1
