"""What ``fairens.train`` rests on: the only part of fairens that uses torch.

``members`` serves members from the cache, under a ``fingerprint`` of ``fit`` and its data. It sends
the missing ones to a ``pool`` of workers, where ``member`` fits each and ``outputs`` predicts. The
studies' own ``fit`` is in ``recipes``, and its torch in ``loop``.
"""


class TrainingError(RuntimeError):
    """Training cannot go on. Members that were finished stay in the cache."""
