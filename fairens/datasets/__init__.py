"""One module for each data set. ``images`` and the ``own_`` modules read files of any origin."""
