"""Training ensembles: the only part of fairens that uses torch, and as a rule only in workers.

``custom`` trains a user's own function. For the studies, in the calling process:

- ``recipes``, ``problem``, ``controlled`` and ``selection`` turn a study into plans and seeds.
- ``plan`` defines a member, and its place in the cache.
- ``ensembles`` finds what is missing and sends it to a ``pool`` of workers, showing ``progress``.

In a worker, ``tasks`` drives the ``loop``, which rests on ``batches``, ``networks``,
``optimiser`` and ``devices``.
"""
