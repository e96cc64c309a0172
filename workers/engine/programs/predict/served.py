"""Keeps with a waiting row what each learner noted as it answered, and hands that back with the label."""

import numpy as np

from thalweg.models.core.learner import Operations
from thalweg.models.core.vocabulary import stack_rows
from thalweg.workers.engine.core.rows import Row

NO_RECORDS, NO_PLACES = np.empty((0, 0)), np.empty(0, np.intp)


def with_records(operations: Operations, rows: list[Row], slot: int, width: int) -> Operations:
    """A row that is both answered and learned in this batch has one record for the two."""
    distinct = {id(row): row for row in rows}
    places = {identity: place for place, identity in enumerate(distinct)}
    records = [(row.records or {}).get(slot, b"")[: 8 * width] for row in distinct.values()]
    return operations._replace(
        records=stack_rows(records, width), places=np.array([places[id(row)] for row in rows], np.intp)
    )


def keep_records(operations: Operations, answered: list[Row], slot: int) -> None:
    for row, record in zip(
        answered, operations.records[operations.places[operations.wants_answer]], strict=True
    ):
        row.records = (row.records or {}) | {slot: record.tobytes()}
