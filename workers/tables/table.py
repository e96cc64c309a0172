"""A file as a stream of typed rows."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from thalweg.schemas.config.derived_rules import entity_fields
from thalweg.schemas.config.pipelines import PipelineConfig, TopicNames
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.tables.columns.advice import advise, doubt_quoted
from thalweg.workers.tables.columns.roles import apply_fields, assign_roles
from thalweg.workers.tables.formats.by_content import naming_the_file, open_grid
from thalweg.workers.tables.rows import RowReader
from thalweg.workers.tables.terms import BadRow, EventShape, FeatureType, Row, TableError, TableOptions, quote
from thalweg.workers.tables.timing import Timing

if TYPE_CHECKING:
    from thalweg.workers.tables.batches import RowBatch

Item = TypeVar("Item")


class Table:
    """Yields a `Row` or a `BadRow` for every data row, once, in constant memory.

    Iterating raises `TableError` if the file turns out to be damaged. `warnings` holds what was
    decided that the user should know, and is complete after the last row.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions = TableOptions(),  # noqa: B008 (it is frozen)
        pipeline: EngineSettings | None = None,
    ) -> None:
        """Open a file, a pipe or "-" for standard input, and settle its layout and types from the first rows.

        Columns that are no features under the `fields` of `pipeline` are left out.
        """
        self.warnings: list[str] = []
        if pipeline is not None:
            topics = pipeline.topics if isinstance(pipeline, PipelineConfig) else TopicNames()
            labels_topic = None if topics.labels in ("", topics.features) else topics.labels
            options = replace(options, shape=EventShape(pipeline.fields, pipeline.key_field, labels_topic))
        with ExitStack() as opened:
            self._grid = opened.enter_context(open_grid(path, options, self.warnings))
            if self._grid.paths not in (None, options.shape.paths):  # These flags have chosen the paths.
                options = replace(options, ignore=(), key=None)
            if pipeline is not None:
                entities = [name for name in entity_fields(pipeline) if name in self._grid.names]
                declared = [it for it in self._grid.names if pipeline.feature_types.get(it) == "categorical"]
                options = replace(
                    options,
                    entity=(*options.entity, *entities),
                    categorical=(*options.categorical, *declared),
                )
            self.roles = roles = assign_roles(self._grid, options, self.warnings)
            if pipeline is not None:
                apply_fields(roles, pipeline)
            self.is_timed, self.label_lag = options.is_timed, options.label_lag
            self._timing = Timing(roles, options.label_lag, self.warnings) if self.is_timed else None
            self._opened = opened.pop_all()
        self._advice = list(advise(roles.features, roles.target, options))
        self.warnings += self._advice
        self.warnings += doubt_quoted(
            roles.features, self._grid.quoted, pipeline.feature_types if pipeline else {}
        )
        self.feature_types: dict[str, FeatureType] = {
            column.name: "numeric" if column.numeric else "categorical" for column in roles.features
        }
        self.known_categories = [
            column.name
            for column in roles.features
            if column.declared_categorical or not column.stated_type or self._grid.lists_categories
        ]
        self.paths = self._grid.paths
        self.sample_size = len(self._grid.sample)  # the first rows, bad ones included, that settled the types
        self.target = None if roles.target is None else roles.target.name
        self._path, self._options = path, options
        self._reader = RowReader(self._grid, roles, self._timing)
        self._finished = self._expects_quantities = False

    def expect_quantities(self) -> None:
        """Read the labels as a regression's, so that a row whose label is no number is a bad one.

        Call it before the first row.
        """
        if (target := self.roles.target) is None or self._expects_quantities:
            return
        self._expects_quantities = True
        if 2 * len(target.words) > len(target.present):
            raise TableError(
                f"a regression needs numbers as labels, but the column {quote(target.name)} has "
                f"{target.show(target.words[0])}. Name another with --target, or leave out the task."
            )
        self.warnings[:] = [warning for warning in self.warnings if warning not in self._advice]
        self.warnings += advise(self.roles.features, target, self._options, is_regression=True)
        self._reader = RowReader(self._grid, self.roles, self._timing, is_regression=True)

    def expect_no_labels(self) -> None:
        """For a pipeline that only watches, and would miss a column that is the label by default."""
        target = self.roles.target
        if target and self._options.target is None and not target.as_event:
            self.warnings.append(
                f"The last column, {quote(target.name)}, is taken for the labels, and is not watched. "
                "To watch it, pass --target none."
            )

    def require_times(self, purpose: str, in_order: bool = True) -> None:
        """Call it before the first row."""
        if self.roles.time is None:
            raise TableError(f"{purpose} need the rows' time. Name its column with --time.")
        if not self.is_timed:
            timing = Timing(self.roles, None, self.warnings)  # It refuses a column that holds no times.
            self._timing = self._reader.timing = timing if in_order else None

    @property
    def fraction_read(self) -> float:
        """From 0 to 1, for a progress bar. A pipe stays at 0 until it ends."""
        assert self._grid.fraction_read is not None
        return 1.0 if self._finished else self._grid.fraction_read()

    def __iter__(self) -> Iterator[Row | BadRow]:
        return self._to_the_end(self._reader)

    def batches(self) -> Iterator["RowBatch"]:
        """The same rows as arrays, which is far quicker for delimited text and Parquet."""
        from thalweg.workers.tables.batches import read_batches

        return self._to_the_end(read_batches(self._grid, self._reader))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _to_the_end(self, items: Iterator[Item]) -> Iterator[Item]:
        with naming_the_file(self._path):
            yield from items
        self._finished = True
