"""What ``fairens.train`` rests on.

``stored`` serves members from the cache. ``fingerprint`` finds all that a function depends on, with
help from ``code``, and ``parcel`` sends just that to a worker, where ``member`` fits it and
``outputs`` predicts. ``kept`` holds the fitted models, for those who ask.
"""
