"""What ``fairens.train`` rests on.

``stored`` serves members from the cache. ``fingerprint`` finds all that a function depends on, with
help from ``code``, and ``parcel`` sends just that to a worker, where ``member`` fits and predicts.
"""


def __getattr__(name: str) -> object:
    if name != "train":
        raise AttributeError(name)
    from fairens.api.train import train

    return train
