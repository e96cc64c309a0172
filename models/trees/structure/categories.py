"""Class weights per category, in a hash table: a node pays only for the categories that it has seen."""

from thalweg.models.core.compiled import Integers, Records, entry, inlined, inner
from thalweg.models.trees.structure.layout import CODES, NONE, Model


@inlined
def _bucket(buckets: Integers, node: int, column: int, code: int) -> int:
    mixed = ((node * 1_000_003 + column) * 998_244_353 + code) * 0x2545F4914F6CDD1D
    return (mixed >> 32) & (len(buckets) - 1)


@inner
def find_cell(cells: Records, buckets: Integers, node: int, column: int, code: int) -> int:
    cell: int = buckets[_bucket(buckets, node, column, code)]
    while cell != NONE:
        if cells[cell].node == node and cells[cell].column == column and cells[cell].code == code:
            break
        cell = cells[cell].chain
    return cell


@inner
def first_category(cells: Records, buckets: Integers, node: int, column: int) -> int:
    """Start the list of a column's categories at a node, which `next` continues."""
    totals = find_cell(cells, buckets, node, column, NONE)
    first: int = NONE if totals == NONE else cells[totals].next
    return first


@inner
def most_categories(model: Model, node: int) -> int:
    """The number of categories that a node has seen of its most varied column."""
    most = 0
    for column in range(model.head[0].width if model.head[0].n_cells else 0):
        totals = find_cell(model.cells, model.buckets, node, column, NONE) if model.nominal[column] else NONE
        if totals != NONE:
            most = max(most, model.cells[totals].size)
    return most


@entry
def index_cells(cells: Records, buckets: Integers) -> None:
    for cell in range(len(cells)):
        if cells[cell].node != NONE:
            bucket = _bucket(buckets, cells[cell].node, cells[cell].column, cells[cell].code)
            cells[cell].chain = buckets[bucket]
            buckets[bucket] = cell


@inner
def _new_cell(model: Model, node: int, column: int, code: int) -> int:
    head = model.head[0]
    index: int = head.free_cell
    cell = model.cells[index]
    head.free_cell = cell.next
    head.n_cells += 1
    bucket = _bucket(model.buckets, node, column, code)
    cell.node, cell.column, cell.code = node, column, code
    cell.next, cell.size, cell.chain = NONE, 0, model.buckets[bucket]
    model.buckets[bucket] = index
    for label in range(model.cell_counts.shape[1]):
        model.cell_counts[index, label] = 0.0
    return index


@inner
def count_categories(model: Model, node: int, label: int, weight: float) -> None:
    """Add the current row, which takes up to two free cells a category."""
    cells = model.cells
    for column in range(model.head[0].width):
        code = int(model.by_column[CODES, column])
        if code == NONE:
            continue
        totals = find_cell(cells, model.buckets, node, column, NONE)
        if totals == NONE:
            totals = _new_cell(model, node, column, NONE)
        cell = find_cell(cells, model.buckets, node, column, code)
        if cell == NONE:
            cell = _new_cell(model, node, column, code)
            cells[cell].next = cells[totals].next
            cells[totals].next = cell
            cells[totals].size += 1
        model.cell_counts[totals, label] += weight
        model.cell_counts[cell, label] += weight


@inner
def forget_categories(model: Model, node: int, longer_than: int) -> None:
    """Drop the counts of the columns for which the node has seen more than so many categories."""
    head, cells, buckets = model.head[0], model.cells, model.buckets
    for column in range(head.width if head.n_cells else 0):
        cell = find_cell(cells, buckets, node, column, NONE) if model.nominal[column] else NONE
        if cell != NONE and cells[cell].size <= longer_than:
            continue
        while cell != NONE:
            bucket = _bucket(buckets, node, column, cells[cell].code)
            before = buckets[bucket]
            if before == cell:
                buckets[bucket] = cells[cell].chain
            else:
                while cells[before].chain != cell:
                    before = cells[before].chain
                cells[before].chain = cells[cell].chain
            following = cells[cell].next
            cells[cell].node, cells[cell].next = NONE, head.free_cell
            head.free_cell = cell
            head.n_cells -= 1
            cell = following
