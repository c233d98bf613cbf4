"""Post-processing a classifier's decisions: cells → counts → one linear program → a rule."""
