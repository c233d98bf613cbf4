"""One module for each data set. ``images`` and the ``own_`` modules read files of any origin."""

from fairens import paths

__path__ += paths.released(__name__)
