"""A table that plays the provider: the model sees only the cells that it buys."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.catalogue import Catalogue
from thalweg.models.acquisition.kernels.entries import NOVEL
from thalweg.models.acquisition.storage import Shape
from thalweg.models.core.python_rows import encode_table
from thalweg.models.core.values.reading import FeatureType
from thalweg.models.core.vocabulary import FeatureSpace


class Table:
    """Checks every cell at once, in codes of its own, and translates them as the catalogue grows."""

    def __init__(self, catalogue: Catalogue, X: Any) -> None:
        self._catalogue = catalogue
        types: dict[str, FeatureType] = {}
        for name in [*catalogue.terms.feature_types, *catalogue.terms.thresholds, *catalogue.columns]:
            if kind := catalogue.type_of(name):
                types[name] = kind
        self._space = FeatureSpace(types, max_categories=2**62)
        self._cells = encode_table(self._space, X, grow=True)
        self._categories = self._space.save().categories
        self.names = self._space.names
        self._rows = np.empty((len(self), 0))
        self._shapes: dict[str, Shape] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def row(self, index: int) -> dict[str, Any]:
        return dict.fromkeys(self.names, np.nan) | self._space.decode(self._cells[index].tobytes())

    def rows_from(self, start: int) -> NDArray[np.float64]:
        """In the catalogue's columns and codes, with NOVEL for what it would have to grow for."""
        catalogue = self._catalogue
        if self._rows.shape[1] != len(catalogue.names):
            self._rows, self._shapes = np.full((len(self), len(catalogue.names)), np.nan), {}
        for position, name in enumerate(self.names):
            column = catalogue.columns[name]
            shape = catalogue.learner.shapes[column]
            if self._shapes.get(name) != shape:
                self._shapes[name] = shape
                cells, categories = self._cells[start:, position], self._categories[position]
                present = np.isfinite(cells)
                if categories is None:
                    codes = cells[present] if isinstance(shape, tuple) else np.array(NOVEL)
                else:
                    codes = np.array(catalogue.codes_of(column, categories))[cells[present].astype(np.intp)]
                self._rows[start:, column][present] = codes
        return self._rows[start:]
