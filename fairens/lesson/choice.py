"""From the parameters of notebooks 01, 02 and 04 to the predictions that they analyse."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from fairens import studies
from fairens.core.predictions import Predictions
from fairens.errors import InputError
from fairens.intake import reader
from fairens.lesson.outputs import Lesson

# A notebook's parameter, and the argument of `studies.load` that it sets.
_OPTIONS = {
    **{name: name for name in ("runs", "members", "targets", "datasets", "architectures")},
    **{name: name for name in ("old_from", "attributes")},
    **dict.fromkeys(("image_table", "feature_table"), "table"),
}
_SETTING = ("threshold", "combine")
_ADVISED = r"\b(cuts|pos_label|drop_missing|ignore|missing code)\b"
_OPTIONS_OF = {
    "table": "table_options, as in "
    """-p table_options "{'cuts': 'age=40', 'pos_label': 'approved', 'drop_missing': True}".""",
    "images": """image_options, as in -p image_options "{'pos_label': 'ripe'}".""",
}


@dataclass(frozen=True)
class Choice:
    """A study by name, or a user's file of predictions, with the options that go with it.

    Attributes:
        options: For `studies.load`.
        setting: The ``threshold`` and ``combine``, where the notebook sets them.
        notebook: The notebook's ``globals()``.
        loaded: What `load` returned, to tell it from predictions that a reader put in its place.
    """

    profile: str
    study: str
    reading: str
    scheduler: str
    options: dict[str, Any]
    setting: dict[str, Any] = field(default_factory=dict)
    notebook: Mapping[str, Any] = field(default_factory=dict, repr=False)
    loaded: list[Predictions] = field(default_factory=list, repr=False)

    @classmethod
    def from_parameters(cls, notebook: Mapping[str, Any]) -> Self:
        """Read the parameters out of a notebook's ``globals()``. It need not have them all."""
        given = {k: notebook[k] for k in (*_OPTIONS, *_SETTING) if notebook.get(k) is not None}
        given = {name: value for name, value in given.items() if value != ""}
        options = {_OPTIONS[name]: value for name, value in given.items() if name in _OPTIONS}
        options |= notebook.get("image_options", {}) | notebook.get("table_options", {})
        options |= {"seed": notebook["seed"]} if notebook.get("seed") else {}
        setting = {name: given[name] for name in _SETTING if name in given}
        profile, reading, scheduler = (notebook[k] for k in ("profile", "reading", "scheduler"))
        study = notebook["study"] or (
            "table" if "feature_table" in given else studies.default_study(profile)
        )
        return cls(profile, study, reading, scheduler, options, setting, notebook)

    @property
    def is_file(self) -> bool:
        return reader.is_file(self.study)

    @property
    def name(self) -> str:
        return Path(self.study).stem if self.is_file else self.study

    def lesson(self, defaults: bool = True, *, of: Sequence[Predictions] = ()) -> Lesson:
        """The notebook's `Lesson`. ``defaults`` speaks for any further parameters that it has.

        Results ``of`` a reader's own predictions go to the folder "own", and not to the study's.
        """
        name = self.name if self.source(of) else "own"
        lesson = Lesson.of(name, {**self.notebook, "profile": self.profile})
        usual = self.study == studies.default_study(self.profile)
        unchanged = usual and not (self.options or self.setting)
        return replace(lesson, defaults=lesson.defaults and defaults and unchanged)

    def check(self) -> None:
        """Try a reader's own file now, so that a fault in it shows before any other training."""
        if self.is_file or self.study in _OPTIONS_OF:
            with warnings.catch_warnings(action="ignore"):  # `load` will give the notes
                self.load()

    def load(self) -> list[Predictions]:
        """The predictions for each target, after training any members that are missing."""
        if not self.is_file:
            found = self._train()
        elif unusable := [name for name in self.options if name != "seed"]:
            raise InputError(
                f"{', '.join(unusable)} can only be set for a study that fairens trains. "
                f"Say how to read {self.study} in the parameter `reading`."
            )
        else:
            found = [reader.load(self.study, self.reading, **self.setting)]
        self.loaded[:] = self.settle(found)
        return list(self.loaded)

    def settle(self, predictions: Predictions | Sequence[Predictions]) -> list[Predictions]:
        """Any predictions as a list, at the notebook's threshold and way of combining."""
        listed = predictions if isinstance(predictions, Sequence) else [predictions]
        if not listed or not all(isinstance(target, Predictions) for target in listed):
            raise InputError(
                "The notebook needs a Predictions, or a list of them. fairens.train makes one, "
                "and the parameters `study` and `reading` read one from a file."
            )
        return [replace(target, **self.setting) for target in listed]

    def source(self, predictions: Sequence[Predictions]) -> str:
        """The study that these predictions are from, or "" if they are not what `load` gave."""
        ours = [target.probabilities for target in self.loaded]
        is_ours = all(any(target.probabilities is p for p in ours) for target in predictions)
        return self.study if is_ours else ""

    def variants(self, predictions: Sequence[Predictions] = ()) -> dict[str, studies.Variant]:
        """The same study with other networks. A file has none, nor do a reader's predictions."""
        if self.is_file or not self.source(predictions):
            return {}
        found = studies.variants(self.study, self.profile, scheduler=self.scheduler, **self.options)
        return {
            name: replace(v, predictions=self.settle(v.predictions)) for name, v in found.items()
        }

    def _train(self) -> list[Predictions]:
        try:
            return studies.load(self.study, self.profile, scheduler=self.scheduler, **self.options)
        except InputError as error:
            if self.study in _OPTIONS_OF and re.search(_ADVISED, str(error)):
                raise InputError(f"{error} Such options go in {_OPTIONS_OF[self.study]}") from None
            raise
