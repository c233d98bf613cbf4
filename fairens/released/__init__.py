"""What only released notebooks and pickles need: old import paths, and code that today's dropped.

These folders mirror the package. `fairens.paths.released` adds each to the places where its
namesake looks for modules, so ``released/measure/counts.py`` is ``fairens.measure.counts``.
Nothing else imports from here.
"""
