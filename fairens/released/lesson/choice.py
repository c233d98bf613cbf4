"""How the released notebooks 01, 02 and 04 start, which is now `fairens.lesson.start`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fairens import studies
from fairens.core.predictions import Predictions
from fairens.lesson import study
from fairens.lesson.outputs import Lesson


@dataclass(frozen=True)
class Choice(study.Choice):
    """A choice that remembers what it ``loaded``, to tell that from a reader's own predictions."""

    notebook: Mapping[str, Any] = field(default_factory=dict, repr=False)
    loaded: list[Predictions] = field(default_factory=list, repr=False)

    @classmethod
    def from_parameters(cls, notebook: Mapping[str, Any]) -> Self:
        return replace(cls.of(notebook, "adult"), notebook=notebook)

    def lesson(self, defaults: bool = True, *, of: Sequence[Predictions] = ()) -> Lesson:
        name = self.name if self.source(of) else "own"
        lesson = Lesson.of(name, {**self.notebook, "profile": self.profile})
        usual = self.study == studies.default_study(self.profile)
        unchanged = usual and not (self.options or self.setting)
        return replace(lesson, defaults=lesson.defaults and defaults and unchanged)

    def load(self) -> list[Predictions]:
        self.loaded[:] = super().load()
        return list(self.loaded)

    def source(self, predictions: Sequence[Predictions]) -> str:
        ours = [target.probabilities for target in self.loaded]
        is_ours = all(any(target.probabilities is p for p in ours) for target in predictions)
        return self.study if is_ours else ""

    def variants(self, predictions: Sequence[Predictions] = ()) -> dict[str, studies.Variant]:
        return self.networks() if self.source(predictions) else {}
