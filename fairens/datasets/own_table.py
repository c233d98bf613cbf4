"""A user's own table of features, a label and protected attributes."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fairens.core.names import NOT_AVAILABLE, name_key, value_key
from fairens.datasets import own_rows
from fairens.datasets.dataset import Dataset
from fairens.datasets.embedded import prepare
from fairens.datasets.labels import check_values
from fairens.errors import InputError, listed, note, option, rows
from fairens.intake import Reading, columns, reader
from fairens.intake.formats import open_table

MOST_CATEGORIES = 50  # of one column get an input each: the commonest
MOST_CLASSES = 20
FEWEST_ROWS = 40
_HELD_OUT = ["test", "test", "validation", "fairness"]  # an eighth of the rows each
_ID_NAME = r"(.*[_.])?(id|key|uuid)|index|unnamed.*|"
_AMOUNT = r"[-−(]?[$€£¥₹] ?-?[\d.,' ]+\)?|[-−]?\d[\d.,' ]*([$€£¥₹]| [A-Za-z]{1,6})"


def load(
    table: Path | str,
    *,
    target: str,
    attributes: Sequence[str],
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    pos_label: Hashable = None,
    cuts: str | Sequence[str] = (),
    person: str | None = None,
    split: str | None = None,
    missing: Sequence[str] = (),
    drop_missing: bool = False,
) -> Dataset:
    """Prepare a table for training. docs/data.md explains each option."""
    path = Path(table).expanduser()
    file = open_table(path, [target, *attributes])
    cells = file.read(dict.fromkeys(file.columns)).apply(_text, missing=missing)

    def column(name: str) -> pd.Series:
        return cells[columns.find(name, file.columns)].rename(name)

    if len({"split", *map(name_key, [target, *attributes])}) < len(attributes) + 2:
        raise InputError("The target and the attributes must all differ, and none be 'split'.")
    labels = _labels(column(target), [column(name) for name in attributes], cuts)
    labels = _complete(labels, drop_missing, path)
    cells = cells.loc[labels.index]

    people = pd.Series(own_rows.named(column(person), path)) if person else None
    units = pd.Series(range(len(cells))) if people is None else people
    labels["split"] = own_rows.splits(column(split) if split else None, units, _HELD_OUT, path)
    labels = own_rows.checked(labels, target, pos_label, path)
    is_training = (labels["split"] == "train").to_numpy()
    if absent := set(labels[target]) - set(labels[target][is_training]):
        raise InputError(f"No training row has the class {listed(sorted(absent))}: it is too rare.")

    withheld = [target, *ignore, *filter(None, [person, split])]
    withheld = [columns.find(name, file.columns) for name in withheld]
    chosen = [columns.find(name, file.columns) for name in features]
    usable = cells[chosen or _without_ids(cells.drop(columns=withheld))]
    usable = usable.drop(columns=withheld, errors="ignore")
    encoded = [_encode(values, labels[target], is_training, path) for _, values in usable.items()]
    if not sum(part.shape[1] for part in encoded):
        raise InputError(f"{path} has no column left to learn {target!r} from.")
    inputs = np.hstack(encoded, dtype=np.float32)
    return prepare("table", inputs, labels.reset_index(drop=True), people)


def _text(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """A column as text, blank wherever it holds a code for no value."""
    column, codes = columns.texts(column), columns.codes(missing, column.name)
    distinct = column.unique().tolist() if codes else []
    return column.mask(column.isin([cell for cell in distinct if value_key(cell) in codes]), "")


def _labels(target: pd.Series, groups: list[pd.Series], cuts: str | Sequence[str]) -> pd.DataFrame:
    """The target and each attribute as categories, which are missing where a cell is blank."""
    found = {str(target.name): columns.categories(target, NOT_AVAILABLE - {"none"})}
    if (count := len(found[str(target.name)].categories)) > MOST_CLASSES:
        raise InputError(
            f"The target {target.name!r} has {count:,} values, and the limit is {MOST_CLASSES} "
            "classes. If it is a quantity, add a column that says whether it is high."
        )
    names = [str(column.name) for column in groups]
    reading = Reading(groups=names, cuts=cuts)
    for name in reading.cut_points():
        columns.find(name, names, "attribute")
    for name, column in zip(names, groups, strict=True):
        found[name] = reader.attribute(column.to_frame(), [name], reading)
    return pd.DataFrame(found, index=target.index)


def _complete(labels: pd.DataFrame, drop_missing: bool, path: Path) -> pd.DataFrame:
    """The rows that have a class and all their groups."""
    lacking = labels.isna()
    if (faulty := lacking.any(axis=1).to_numpy()).any():
        where = f"{listed(labels.columns[lacking.any()])} in {rows(labels.index, faulty)}"
        if not drop_missing:
            way = option("drop_missing", True)
            raise InputError(f"{path} has no value for {where}. {way} leaves such rows out.")
        note(f"Left out {faulty.sum():,} of {len(labels):,} rows, with no value for {where}.")
    if (~faulty).sum() < FEWEST_ROWS:
        raise InputError(f"{path} has {(~faulty).sum()} usable rows, and {FEWEST_ROWS} are needed.")
    return labels[~faulty].apply(
        lambda c: c.cat.remove_unused_categories().cat.rename_categories(str)
    )


def _without_ids(cells: pd.DataFrame) -> list[str]:
    """The columns that describe a row, rather than name it."""

    def names_rows(name: str, column: pd.Series) -> bool:
        if column.nunique() <= len(column) / 2:
            return False
        spaced = re.sub(r"(?<=[a-z])(?=I[Dd]$)", "_", name)
        if re.fullmatch(_ID_NAME, name_key(spaced)) or not _is_numeric(column):
            return True
        return bool(np.mean(np.diff(_numbers(column)) == 1) > 0.5)  # a row counter

    if ids := [name for name, column in cells.items() if names_rows(str(name), column)]:
        note(
            f"Not learning from {listed(ids)}: ids or free text, it seems. To choose the columns "
            f"yourself, list them in {option('features')}."
        )
    return [name for name in cells.columns if name not in ids]


def _is_numeric(column: pd.Series) -> bool:
    """Whether nine in ten of a sample of the filled cells hold numbers.

    Amounts such as "$1,200" or "72 kg" count, unless they are few enough to be categories.
    """
    sample = column.iloc[:: max(len(column) // 2000, 1)].str.replace(",", "").tolist()
    if len(set(sample)) > min(MOST_CATEGORIES, len(sample) / 2):
        sample = ["0" if re.fullmatch(_AMOUNT, cell.strip()) else cell for cell in sample]
    values = [columns.number(cell) for cell in sample]
    filled = [value is not None for value in values if value == value]
    return sum(filled) >= 0.9 * len(filled)


def _numbers(column: pd.Series) -> np.ndarray:
    try:
        return columns.numbers(column, may_be_large=True)
    except InputError as error:
        raise InputError(f"{error} Or list the column in {option('ignore')}.") from None


def _encode(
    column: pd.Series, target: pd.Series, is_training: np.ndarray, path: Path
) -> np.ndarray:
    """A column as inputs. Their scale and their categories come from the training rows alone."""
    if _is_numeric(column):
        values = pd.Series(_numbers(column), column.index)
        check_values(column, ~np.isinf(values), "a finite number", path)
        seen = values[is_training]
        scaled = (values - seen.mean()) / (seen.std() or 1)
        inputs = np.column_stack([scaled.fillna(0), values.isna()])
        spans = values.groupby(target, observed=True).agg(["min", "max"]).sort_values("min")
        is_leak = (spans["max"].to_numpy()[:-1] < spans["min"].to_numpy()[1:]).all()
    else:
        values = pd.Series(columns.categories(column).codes, column.index)
        common = values[is_training].value_counts().sort_index().nlargest(MOST_CATEGORIES).index
        inputs = values.to_numpy()[:, np.newaxis] == common.to_numpy()
        is_few = values.nunique() <= MOST_CATEGORIES
        if not is_few:
            note(
                f"{column.name!r} is read as {values.nunique():,} categories, and the "
                f"{MOST_CATEGORIES} commonest are learnt from. If it is a date or a code, make it "
                f"a number or list it in {option('ignore')}."
            )
        is_leak = is_few and (target.groupby(values).nunique() == 1).all()
    if is_leak:
        note(
            f"{column.name!r} gives {target.name!r} away. If it should not, list it in "
            f"{option('ignore')}."
        )
    return inputs[:, (inputs[is_training] != inputs[is_training][0]).any(axis=0)]
