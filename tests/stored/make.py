"""Store files with whichever release is on PYTHONPATH. README.md says how this was run."""

import json
import os
import pickle
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.linear_model import LogisticRegression

import fairens

FEATURES, MEMBERS, THREE = ["x1", "x2"], ["model_1", "model_2"], ["p_0", "p_1", "p_2"]
N_DECIDED = 60

# name: (the first release that had it, kind, predictions, labels, options, further columns)
RULES = {
    "labels": (1, "Label", "decided", "hired", {}, {}),
    "labels_three": (1, "Label", "likeliest", "grade", {"tolerance": 0.02}, {}),
    "scores": (1, "Score", "model_1", "hired", {"random_state": 7}, {}),
    "scores_three": (1, "Score", THREE, "grade", {}, {}),
    "confidence": (1, "Score", "model_1", "hired", {"tolerance": 0.2, "confidence": 0.8}, {}),
    "blind": (2, "Score", "model_1", "hired", {"blind": True}, {"proxy": "hint"}),
    "points": (
        2,
        "Score",
        "points",
        "hired",
        {"threshold": 600, "costs": {"fn": 2}, "budget": 0.5},
        {"sample_weight": "weight"},
    ),
    "no_chance": (3, "Score", "model_1", "hired", {"tolerance": 0.1, "chance": False}, {}),
    "shrink": (3, "Score", "model_1", "hired", {"shrink": True}, {}),
    "clusters": (3, "Score", "model_1", "hired", {}, {"clusters": "household"}),
}
# name: (the first release that had it, file, flags)
AUDITS = {
    "wide": (1, "people.csv", "--members=model_* --group=sex --group=age --cut=age=30,50"),
    "long": (1, "long.csv", "--members=logit --member-column=member --logits --group=sex"),
    "missing": (
        2,
        "gaps.csv",
        "--members=model_* --group=age --cut=age=40 --missing=999 --drop-missing "
        "--weight=weight --threshold=0.4 --combine=logit",
    ),
}
# name: (file, flags) of audits that only the first three releases accepted
LENIENT = {
    "coded": ("gaps.csv", "--members=model_* --group=age --cut=age=40 --key=id"),
    "keyless": ("shuffled.csv", "--members=logit --member-column=member --logits --group=sex"),
}


def inputs():
    """Simulated people, in three layouts, and a few images."""
    rng, n = np.random.default_rng(0), 400
    male, hired, grade = rng.integers(2, size=n), rng.integers(2, size=n), rng.integers(3, size=n)
    logits = 2 * hired + 0.8 * male - 1.4 + rng.normal(size=n) + rng.normal(0, 0.4, size=(2, n))
    three = np.exp(1.5 * np.eye(3)[grade] + np.outer(male, [0, 0, 1]) + rng.normal(size=(n, 3)))
    three = (three / three.sum(axis=1, keepdims=True)).round(3)
    three[:, 2] = 1 - three[:, :2].sum(axis=1)
    scores = 1 / (1 + np.exp(-logits))
    people = pd.DataFrame(
        {
            "id": [f"p{i}" for i in range(n)],
            "sex": np.where(male, "male", "female"),
            "age": rng.integers(18, 70, size=n),
            "household": np.arange(n) // 2,
            "weight": rng.choice([0.5, 1, 2], size=n),
            "hint": male + rng.normal(0, 0.4, size=n),
            "x1": hired + male + rng.normal(size=n),
            "x2": grade + rng.normal(size=n),
            "hired": np.where(hired, "yes", "no"),
            "decided": np.where(scores[0] > 0.5, "yes", "no"),
            "points": (600 + 50 * logits[0]).astype(int),
            **dict(zip(MEMBERS, scores, strict=True)),
            "grade": grade,
            "likeliest": three.argmax(axis=1),
            **dict(zip(THREE, three.T, strict=True)),
        }
    ).round(3)
    people.to_csv("people.csv", index=False)
    gaps = people[["id", "age", "weight", "hired", *MEMBERS]]
    gaps.assign(age=gaps["age"].mask(gaps.index % 40 == 0, 999)).to_csv("gaps.csv", index=False)
    long = people[["id", "sex", "hired"]].assign(first=logits[0], second=logits[1]).round(2)
    long = long.melt(["id", "sex", "hired"], var_name="member", value_name="logit")
    long.to_csv("long.csv", index=False)
    Path("images").mkdir()
    for i in range(4):
        Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype=np.uint8)).save(f"images/{i}.png")


def rules(release, out):
    """Each rule as a file, and as a pickle in mid-stream, with what each then decided."""
    people, record = pd.read_csv("people.csv"), {}
    new = people.head(N_DECIDED)
    for name, (since, kind, predictions, labels, options, further) in RULES.items():
        if release < since:
            continue
        rule = getattr(fairens, f"{kind}PostProcessor")(**options)
        rule.fit(
            people[predictions].to_numpy(),
            people[labels],
            sensitive_features=people["sex"],
            **{keyword: people[column] for keyword, column in further.items()},
        )
        rule.save(out / f"{name}.json")
        given = {"sensitive_features": new["sex"]} | (
            {"proxy": new["hint"]} if "proxy" in further else {}
        )
        rows = new[predictions].to_numpy()
        first = rule.predict(rows, **given)
        (out / f"{name}.pickle").write_bytes(pickle.dumps(rule))
        record[name] = {
            "predictions": predictions,
            "summary": rule.explain().summary.to_dict(),
            "probabilities": rule.predict_proba(rows, **given).round(10).tolist(),
            "first_draws": first.tolist(),
            "next_draws": rule.predict(rows, **given).tolist(),
            "keyed": rule.predict(rows, **given, keys=new["id"]).tolist(),
        }
    write(out / "rules.json", record)

    classifiers = {
        "scores": (fairens.ScorePostProcessor(), "hired", {}),
        "labels": (fairens.LabelPostProcessor(), "grade", {}),
    }
    if release > 1:
        classifiers["blind"] = (fairens.ScorePostProcessor(tolerance=0.1), "hired", {"blind": True})
    record = {}
    for name, (rule, labels, options) in classifiers.items():
        model = fairens.FairClassifier(LogisticRegression(), rule, **options)
        model.fit(people[FEATURES].to_numpy(), people[labels], sensitive_features=people["sex"])
        (out / f"classifier_{name}.pickle").write_bytes(pickle.dumps(model))
        decided = model.predict(new[FEATURES].to_numpy(), sensitive_features=new["sex"])
        record[name] = {"labels": labels, "draws": decided.tolist()}
    write(out / "classifiers.json", record)


def audits(release, out):
    """Of each audit, its record, its rules and its summary; and what `apply` then decided."""
    main = import_module("fairens.cli" if release < 3 else "fairens.command.cli").main
    for name, (since, file, flags) in AUDITS.items():
        if release < since:
            continue
        folder, scratch = out / f"audit_{name}", Path(tempfile.mkdtemp())
        command = ["audit", file, "--label=hired", "--key=id", "--resamples=50", *flags.split()]
        assert main([*command, "--out", str(scratch / "report")]) == 0
        folder.mkdir()
        for pattern in ("audit.json", "summary.csv", "rule_*.json"):
            for path in scratch.glob(f"report/{pattern}"):
                shutil.copy(path, folder)
        decisions = {}
        for rule in sorted(folder.glob("rule_*.json")):
            apply = ["apply", str(rule), file, *(["--drop-missing"] if name == "missing" else [])]
            assert main([*apply, "--out", str(scratch / f"{rule.stem}.csv")]) == 0
            table = pd.read_csv(scratch / f"{rule.stem}.csv", dtype=str, keep_default_na=False)
            decisions[rule.name] = table["decision"].tolist()
        write(out / f"audit_{name}.json", {"command": command, "decisions": decisions})


def lenient(release, out):
    """Rules from a cut column that holds 999, and from a shuffled long table with no --key."""
    main = import_module("fairens.command.cli").main
    pd.read_csv("long.csv").sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    for name, (file, flags) in LENIENT.items():
        scratch = Path(tempfile.mkdtemp())
        command = ["audit", file, "--label=hired", "--resamples=50", *flags.split()]
        assert main([*command, "--out", str(scratch / "report")]) == 0
        [rule] = scratch.glob("report/rule_*.json")
        shutil.copy(rule, out / f"lenient_{name}_rule.json")
        assert main(["apply", str(rule), file, "--out", str(scratch / "decided.csv")]) == 0
        decisions = pd.read_csv(scratch / "decided.csv")["decision"].tolist()
        write(out / f"lenient_{name}.json", {"command": command, "decisions": decisions})


def members(release, out):
    """Kept members of two kinds, with the predictions that they gave."""
    import torch
    from sklearn.tree import DecisionTreeClassifier

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def forward(self, x):
            return self.layer(x.tanh())

    def network(X, y):
        model = Network()
        optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(20):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(X), torch.as_tensor(y)).backward()
            optimiser.step()
        return model

    def tree(X, y):
        return DecisionTreeClassifier(max_depth=2, max_features=1).fit(X, y)

    people = pd.read_csv("people.csv")
    X, groups = people[FEATURES].to_numpy("float32"), people[["sex"]]
    for fit, rows in {network: torch.from_numpy(X), tree: X}.items():
        folder = out / f"kept_{fit.__name__}"
        trained = fairens.train(
            fit, rows, people["hired"], sensitive_features=groups, members=2, keep=folder
        )
        scores = trained.probabilities[..., 1].astype(float).round(6)
        record = {"rows": trained.attributes.index.tolist(), "scores": scores.tolist()}
        write(folder.with_suffix(".json"), record)


def predictions(release, out):
    """Saved predictions with every optional part, and their audit."""
    people = pd.read_csv("people.csv").set_index("id")
    scores = people[MEMBERS].to_numpy().T[None]
    saved = fairens.Predictions(
        np.stack([1 - scores, scores], axis=-1),
        (people["hired"] == "yes").to_numpy(int),
        ("no", "yes"),
        people[["sex"]].astype("category"),
        pd.Categorical(np.where(np.arange(len(people)) < 100, "validation", "test")),
        "hired",
        threshold=0.4,
        combine="logit",
        weights=people["weight"].to_numpy(),
        clusters=people["household"].to_numpy(),
        favourable="yes",
        member_names=tuple(MEMBERS),
    )
    saved.save(out / "predictions.npz")
    fairens.audit(saved).summary.to_csv(out / "predictions_summary.csv", index=False)


def images(release, out):
    """The prepared array. Its pointer is named for this machine's paths and times, so it goes."""
    from fairens.datasets.images import pixels, sources

    entries = sorted(sources.scan(Path("images").resolve()), key=str)
    pixels.prepare("toy", entries, pd.DataFrame(index=range(4)), size=4, grey=False)
    [array] = Path(os.environ["FAIRENS_CACHE"]).glob("images/v1/*.npy")
    shutil.copy(array, out)


def write(path, record):
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in record.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    if not Path("people.csv").exists():
        inputs()
    release, *steps = sys.argv[1:]
    (out := Path(f"release{release}")).mkdir(exist_ok=True)
    for step in steps:
        globals()[step](int(release), out)
