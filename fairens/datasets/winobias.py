"""WinoBias (Zhao and others, 2018): to which of two occupations does a pronoun refer?

Every sentence comes twice, once with a female pronoun and once with a male one. See notebook 12.
"""

import re
from itertools import product
from typing import Any

import pandas as pd

from fairens.datasets import catalog

GENDERS = dict.fromkeys(["she", "her", "hers", "herself"], "female")
GENDERS |= dict.fromkeys(["he", "him", "his", "himself"], "male")


def load() -> pd.DataFrame:
    """The sentences, which `fairens data download winobias` fetches, with a pair's two together.

    ``female_job`` and ``male_job`` are the two occupations, by who holds most such jobs in the
    United States. ``truth`` is the name of the right one's column. A pair is left out unless its
    sentences have one occupation of each kind, the same answer, and pronouns of both genders.
    """
    kinds = {
        job: f"{gender}_job"
        for gender in ("female", "male")
        for job in _lines(f"{gender}_occupations.txt")
    }
    rows = []
    for kind, split in product((1, 2), ("dev", "test")):
        files = (_lines(f"{side}_stereotyped_type{kind}.txt.{split}") for side in ("pro", "anti"))
        for number, lines in enumerate(zip(*files, strict=True), start=1):
            pair = [_parsed(line, kinds) for line in lines]
            if all(pair) and _are_twins(*pair):
                about = {"type": kind, "split": split, "pair": f"{kind}-{split}-{number}"}
                rows += [about | sentence for sentence in pair]
    return pd.DataFrame(rows)


def _lines(name: str) -> list[str]:
    text = catalog.locate("winobias", name).read_text("utf-8-sig")
    return list(filter(None, map(str.strip, text.splitlines())))


def _parsed(line: str, kinds: dict[str, str]) -> dict[str, Any]:
    """A numbered line that has the answer and the pronoun in brackets. Empty if it is irregular."""
    marked = re.findall(r"\[(.*?)\]", line)
    jobs = [job for job in kinds if re.search(rf"\b{job}\b", line, re.IGNORECASE)]
    answers = [job for job in jobs if any(job.lower() in part.lower() for part in marked)]
    pronouns = [part for part in marked if part.lower() in GENDERS]
    if (
        len(jobs) != 2
        or len({kinds[job] for job in jobs}) != 2
        or len(answers) != 1
        or not pronouns
    ):
        return {}
    about = {"gender": GENDERS[pronouns[0].lower()], "truth": kinds[answers[0]]}
    words = {"sentence": re.sub(r"^\d+ |[][]", "", line), "pronoun": pronouns[0]}
    return about | words | {kinds[job]: job for job in jobs}


def _are_twins(first: dict[str, Any], second: dict[str, Any]) -> bool:
    is_alike = all(first[name] == second[name] for name in ("truth", "female_job", "male_job"))
    return is_alike and first["gender"] != second["gender"]
