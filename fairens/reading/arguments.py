"""The arguments of `fairens.audit` as `Predictions`."""

from dataclasses import replace
from typing import Any

from fairens.measure import arguments
from fairens.reading.reader import Contents


def gather(
    scores: Any,
    y_true: Any = None,
    sensitive_features: Any = None,
    *,
    threshold: float | None = None,
    combine: str = "mean",
    sample_weight: Any = None,
    clusters: Any = None,
    missing: Any = (),
    drop_missing: bool = False,
    favourable: Any = None,
    **options: Any,
) -> Contents:
    """Check and arrange the arguments of `fairens.audit`, which describes them."""
    import numpy as np
    import pandas as pd

    found = replace(
        arguments.gather(scores, y_true, sensitive_features, **options),
        threshold=0.5 if threshold is None else threshold,
        combine=combine,
        weights=None if sample_weight is None else np.asarray(sample_weight, float),
        clusters=None if clusters is None else pd.factorize(np.asarray(clusters))[0],
        favourable=favourable,
    )
    return Contents(found, [], {})
