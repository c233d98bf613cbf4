"""Released modules of `fairens.postprocess`."""
