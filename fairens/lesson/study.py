"""Starting a lesson: from a notebook's parameters to its folder, and to the study that it reads."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fairens import studies
from fairens.core.predictions import Predictions
from fairens.errors import InputError, as_entry_of, as_keyword, spelling
from fairens.intake import reader
from fairens.lesson import findings
from fairens.lesson.outputs import Lesson, say
from fairens.training.selection import names, pick

# A notebook's parameter, and the argument of `studies.load` that it sets.
_OPTIONS = {
    **{name: name for name in ("runs", "members", "targets", "datasets", "architectures")},
    **{name: name for name in ("old_from", "attributes")},
    **dict.fromkeys(("image_table", "feature_table"), "table"),
}
_SETTING = ("threshold", "combine")
_OPTIONS_OF = {"table": "table_options", "images": "image_options"}


@dataclass(frozen=True)
class Choice:
    """A study by name, or a user's file of predictions, with the options that go with it.

    Attributes:
        options: For `studies.load`.
        setting: The ``threshold`` and ``combine``, where the notebook sets them.
    """

    profile: str
    study: str
    reading: str
    scheduler: str
    options: dict[str, Any]
    setting: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, notebook: Mapping[str, Any], usual: str) -> Self:
        """Read the parameters out of a notebook's ``globals()``. It need not have them all."""
        given = {k: notebook[k] for k in (*_OPTIONS, *_SETTING) if notebook.get(k) is not None}
        given = {name: value for name, value in given.items() if value != ""}
        options = {_OPTIONS[name]: value for name, value in given.items() if name in _OPTIONS}
        options |= notebook.get("image_options", {}) | notebook.get("table_options", {})
        options |= {"seed": notebook["seed"]} if notebook.get("seed") else {}
        setting = {name: given[name] for name in _SETTING if name in given}
        profile, reading, scheduler = (
            notebook.get(name, "") for name in ("profile", "reading", "scheduler")
        )
        study = notebook["study"] or _implied(given, profile) or usual
        return cls(profile, study, reading, scheduler, options, setting)

    @property
    def is_file(self) -> bool:
        return reader.is_file(self.study)

    @property
    def name(self) -> str:
        return Path(self.study).stem if self.is_file else self.study

    def check(self) -> None:
        """Try a reader's own file now, so that a fault in it shows before any other training."""
        if self.is_file or self.study in _OPTIONS_OF:
            with warnings.catch_warnings(action="ignore"):  # `load` will give the notes
                self.load()

    def load(self) -> list[Predictions]:
        """The predictions for each target, after training any members that are missing."""
        if not self.is_file:
            return self.settle(self._train())
        if unusable := [name for name in self.options if name != "seed"]:
            raise InputError(
                f"{', '.join(unusable)} can only be set for a study that fairens trains. "
                f"Say how to read {self.study} in the parameter `reading`."
            )
        return self.settle(reader.load(self.study, self.reading, **self.setting))

    def settle(self, predictions: Predictions | Sequence[Predictions]) -> list[Predictions]:
        """Any predictions as a list, at the notebook's threshold and way of combining."""
        listed = predictions if isinstance(predictions, Sequence) else [predictions]
        if not listed or not all(isinstance(target, Predictions) for target in listed):
            raise InputError(
                "The notebook needs a Predictions, or a list of them. fairens.train makes one, "
                "and the parameters `study` and `reading` read one from a file."
            )
        return [replace(target, **self.setting) for target in listed]

    def networks(self, **options: Any) -> dict[str, studies.Variant]:
        """The same study with each of its networks. The notebook's options override these."""
        if self.is_file:
            return {}
        options |= self.options
        found = studies.variants(self.study, self.profile, scheduler=self.scheduler, **options)
        return {
            name: replace(v, predictions=self.settle(v.predictions)) for name, v in found.items()
        }

    def _train(self) -> list[Predictions]:
        parameter = _OPTIONS_OF.get(self.study)
        with spelling(as_entry_of(parameter) if parameter else as_keyword):
            return studies.load(self.study, self.profile, scheduler=self.scheduler, **self.options)


@dataclass(frozen=True, kw_only=True)
class StudyLesson(Lesson):
    """A lesson about the study that the notebook's parameters name, or about ``given`` ones."""

    choice: Choice
    given: list[Predictions] = field(default_factory=list, repr=False)

    @cached_property
    def predictions(self) -> list[Predictions]:
        """One for each target, trained if need be, at the notebook's threshold."""
        return self.given or self.choice.load()

    def describe(self) -> None:
        """Say what the data are, what is predicted, and how many models predict it."""
        name = "" if self.choice.is_file else self.study
        say(*findings.describe_study(name, self.predictions))

    def networks(self, **options: Any) -> dict[str, studies.Variant]:
        """The same study with each of its networks. A reader's own predictions have none."""
        return {} if self.given else self.choice.networks(**options)


def start(
    notebook: Mapping[str, Any],
    name: str,
    own: Predictions | Sequence[Predictions] | None = None,
    *,
    trained: Sequence[Predictions] = (),
) -> Any:
    """Begin a lesson, once the notebook's parameters are set.

    Args:
        notebook: Its ``globals()``.
        name: The folder for its results. In a notebook with the parameter ``study``, this is its
            usual study, and the result is a `StudyLesson`.
        own: A reader's predictions, to take the study's place. Their results go to "own".
        trained: The usual study, where the page has trained it already.
    """
    if "study" not in notebook:
        return Lesson.of(name, notebook)
    choice = Choice.of(notebook, name)
    is_usual = own is None and choice.study == name
    folder = choice.name if own is None else "own"
    if trained and is_usual:
        wanted = pick("target", choice.options.get("targets"), (t.target for t in trained))
        own = [target for target in trained if target.target in wanted]
    if own is None:
        choice.check()
    given = [] if own is None else choice.settle(own)
    defaults = is_usual and not (choice.options or choice.setting)
    return StudyLesson.of(
        name, notebook, study=folder, defaults=defaults, choice=choice, given=given
    )


def _implied(given: Mapping[str, Any], profile: str) -> str:
    """The study that the profile or the other parameters call for, if any."""
    if "feature_table" in given:
        return "table"
    if (its_own := studies.default_study(profile)) != "adult":
        return its_own
    targets = set(map(str.casefold, names(given.get("targets"))))
    if "architectures" in given or "income" in targets:
        return "adult"
    return "eigenfaces" if "old_from" in given or targets & set(studies.FACE_LABELS) else ""
