"""From lines to named columns of cells."""
