"""Released modules of `fairens.datasets`."""
