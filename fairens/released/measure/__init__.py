"""Released modules of `fairens.measure`."""
