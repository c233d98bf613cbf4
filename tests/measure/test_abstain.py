"""Members that give no answer, against a hand-worked case and a plain loop."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import said
from sklearn.linear_model import LogisticRegression

import fairens
from fairens import InputError, Predictions
from fairens.command.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::fairens.Note")

BY_HAND = pd.DataFrame(
    [
        ("a", "yes", "yes", "?!", "?!"),  # the one answer wins
        ("a", "yes", "?!", "?!", "?!"),  # a mistake
        ("a", "no", "?!", "?!", "?!"),  # a mistake too, but no false positive
        ("a", "no", "yes", "no", "?!"),  # a tie
        ("b", "yes", "yes", "yes", "no"),
        ("b", "no", "no", "no", "no"),
    ],
    columns=["group", "truth", "m0", "m1", "m2"],
)


def audited(table, **options):
    return fairens.audit(table, "truth", sensitive_features="group", members="m*", **options)


def answers(n=1200, classes=("no", "yes"), seed=0, silent=0.25, members=5):
    """Voters who are right 7 times in 10, and who abstain on some of group b's rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"group": rng.choice(["a", "b"], n), "truth": rng.choice(classes, n)})
    for member in range(members):
        vote = table["truth"].where(rng.random(n) < 0.7, rng.choice(classes, n)).astype(object)
        table[f"m{member}"] = vote.mask((table["group"] == "b") & (rng.random(n) < silent), "skip")
    return table


def test_the_hand_worked_case():
    report = audited(BY_HAND, abstain="?!")
    rates = report.rates.query("group == 'a'").set_index("rate")
    expected = {
        "accuracy": (2 / 12, 1.5 / 4),
        "pr": (2 / 12, 1.5 / 4),
        "tpr": (1 / 6, 1 / 2),
        "fpr": (1 / 6, 1 / 4),
        "no_answer": (9 / 12, 2 / 4),
    }
    for rate, both in expected.items():
        assert rates.loc[rate, ["member", "ensemble"]].tolist() == pytest.approx(both)
    assert report.members["accuracy"].tolist() == pytest.approx([3 / 6, 3 / 6, 1 / 6])
    assert "forecast" not in report.available


def test_a_row_with_no_answer_does_not_get_the_favourable_negative_class():
    report = audited(BY_HAND, abstain="?!", favourable="no")
    assert report.adverse_impact["rate"].tolist() == pytest.approx([0.5 / 4, 1 / 2])
    assert report.ratios.query("`class` == 'no'")["ensemble"].item() == pytest.approx(1 / 4)


@given(st.integers(0, 999), st.integers(2, 4), st.floats(0, 0.9), st.integers(1, 6))
def test_every_table_agrees_with_a_loop_over_the_rows(seed, n_classes, silent, members):
    table = answers(80, list("wxyz"[:n_classes]), seed, silent, members)
    options = {"pos_label": "x"} if n_classes == 2 else {}
    tables = audited(table, abstain="skip", as_is=True, resamples=20, **options).tables()
    votes, right = table.filter(like="m"), []
    for truth, cast in zip(table["truth"], votes.to_numpy(), strict=True):
        tally = Counter(vote for vote in cast if vote != "skip")
        winners = [vote for vote in tally if tally[vote] == max(tally.values())]
        right.append(1 / len(winners) if truth in winners else 0)
    alone = votes.eq(table["truth"], axis=0).mean(axis=1)
    expected = pd.DataFrame({"member": alone, "ensemble": right})
    ours = tables["rates"].query("rate == 'accuracy'")[["member", "ensemble"]]
    assert np.allclose(ours, expected.groupby(table["group"]).mean())
    curve = tables["curves"].query("metric == 'accuracy'")["mean"]
    assert np.allclose(curve.iloc[[0, -1]], expected.mean())


def test_a_subset_of_the_members_leaves_out_its_own_abstainers():
    """Three voters, of whom exactly one answers each row, and rightly."""
    table = answers(300, members=3)
    for member in range(3):
        table[f"m{member}"] = table["truth"].where(table.index % 3 == member, "skip")
    curve = audited(table, abstain="skip", as_is=True).curves.query("metric == 'accuracy'")
    assert curve["mean"].tolist() == pytest.approx([1 / 3, 2 / 3, 1])


@pytest.mark.parametrize(
    ("no", "yes", "silence", "abstain"),
    [
        (0, 1, -1, -1),
        (0, 1, 0.5, 0.5),
        (0, 1, np.nan, np.nan),
        (0, 1, "refused", "Refused"),
        (False, True, None, [None]),
        ("no", "yes", None, ""),
        ("no", "yes", "N/A", ["refused", "n/a"]),
        ("no", "yes", "N/A", ""),
        (-1, 1, 0, 0),
    ],
)
def test_any_coding_gives_the_same_result(no, yes, silence, abstain, tmp_path):
    table = answers()
    expected = audited(table, abstain="skip").summary[["member", "ensemble"]]
    codes = {"no": no, "yes": yes, "skip": silence}
    recoded = table.map(lambda cell: codes.get(cell, cell))
    truth, groups, votes = recoded["truth"], recoded["group"], recoded.filter(like="m")
    recoded.to_csv(tmp_path / "votes.csv", index=False)
    options = {"label": "truth", "groups": "group", "members": "m*", "abstain": abstain}
    reports = [
        audited(recoded, abstain=abstain),
        fairens.audit(votes.to_numpy().T, truth, sensitive_features=groups, abstain=abstain),
        fairens.audit(fairens.intake.reader.load(tmp_path / "votes.csv", **options)),
    ]
    for report in reports:
        assert np.allclose(report.summary[["member", "ensemble"]], expected)


def test_in_a_long_table_a_blank_covers_the_answers_that_have_no_row(tmp_path):
    table = answers(silent=0.1)
    long = table.reset_index(names="id").melt(["id", "group", "truth"], var_name="sample")
    long[long["value"] != "skip"].to_csv(tmp_path / "long.csv", index=False)
    flags = "--label truth --group group --members value --member-column sample --key id"
    read = fairens.intake.reader.load(tmp_path / "long.csv", f"{flags} --abstain ''")
    ours, expected = fairens.audit(read).summary, audited(table, abstain="skip").summary
    assert np.allclose(ours["change"], expected["change"])


def test_saved_abstentions_take_a_format_that_older_releases_refuse(tmp_path):
    for silent, version in [(0, 1), (0.25, 2)]:
        report = audited(answers(silent=silent), abstain="skip")
        report.tasks[0].predictions.save(tmp_path / "saved.npz")
        assert f'"version": {version}' in np.load(tmp_path / "saved.npz")["fairens"].item()
        again = fairens.audit(Predictions.load(tmp_path / "saved.npz"))
        pd.testing.assert_frame_equal(again.summary, report.summary)


def test_an_ensemble_that_abstains_can_be_compared_with_one_that_does_not():
    table = answers(silent=0.8)
    first = audited(table, abstain="skip")
    second = audited(table.replace("skip", "no"))
    ours = fairens.compare(first, second).query("metric == 'accuracy'")[["first", "second"]]
    assert ours.iloc[0].tolist() == pytest.approx(
        [r.summary["ensemble"][0] for r in (first, second)]
    )


def test_what_cannot_abstain_is_refused():
    table = answers()
    with pytest.raises(InputError, match="'no' is one of the classes"):
        audited(table, abstain=["skip", "no"])
    y, groups = table["truth"] == "yes", table["group"]
    scores = np.random.default_rng(0).uniform(0, 0.6, (3, len(y))) + 0.4 * y.to_numpy()
    with pytest.raises(InputError, match="is for members that vote"):
        fairens.audit(scores, y, sensitive_features=groups, abstain=-1)
    model = LogisticRegression().fit(scores.T, y)
    with pytest.raises(InputError, match="is for members that vote"):
        fairens.audit([model], y, X=scores.T, sensitive_features=groups, abstain=-1)


@pytest.mark.parametrize("codes", [{}, {"skip": None}, {"no": 0, "yes": 1, "skip": -1}])
def test_abstentions_that_are_not_named_are_refused_with_the_remedy(codes):
    with pytest.raises(InputError, match=r"no answer.*abstain="):
        audited(answers().map(lambda cell: codes.get(cell, cell)))


def test_dropping_rows_says_how_many_each_group_loses():
    table = answers().replace("skip", None)
    lost, size = table.isna().any(axis=1).sum(), (table["group"] == "b").sum()
    with pytest.warns(fairens.Note) as heard:
        audited(table, drop_missing=True)
    assert f"By 'group', that is {lost} of {size} from 'b', none from 'a'." in said(heard)


def test_the_command_audits_abstainers_and_its_rule_reads_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    audit = "audit votes.csv --label truth --group group --members m* --abstain skip"
    table = answers(silent=0.1)
    table.to_csv("votes.csv", index=False)
    assert main(f"{audit} --out report".split()) == 0
    assert "No answer" in (tmp_path / "report" / "report.html").read_text("utf-8")

    apply = ["apply", "report/rule_group.json", "votes.csv", "--out", "decided.csv"]
    table.loc[0, "m0":"m4"] = ["yes", *["skip"] * 4]
    table.loc[1, "m0":"m4"] = "skip"
    table.to_csv("votes.csv", index=False)
    assert main(apply) == 2
    assert main([*apply, "--drop-missing"]) == 0
    decided = pd.read_csv("decided.csv")
    assert (len(decided), decided["decision"][0]) == (len(table) - 1, "yes")

    capsys.readouterr()
    assert main(f"{audit} --out second --fail-above 0.5".split()) == 0
    assert "Every member abstains on 1 row" in " ".join(capsys.readouterr().out.split())
    assert not (tmp_path / "second" / "rule_group.json").exists()


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_silence_cannot_pass_for_the_negative_class(positive, tmp_path, capsys):
    table = answers(4000, silent=0)
    refused = (table["group"] == "b") & (table["truth"] == "no") & (table.index % 2 == 0)
    table.loc[refused, "m0":"m4"] = "skip"
    table.to_csv(tmp_path / "votes.csv", index=False)
    line = f"audit {tmp_path}/votes.csv --label truth --group group --members m* --abstain skip"
    line += f" --positive {positive} --fail-above 0.15 --out {tmp_path}/out"
    assert main(line.split()) == 3
    verdict = pd.read_csv(tmp_path / "out/verdicts.csv").query("rate == 'answered'").iloc[0]
    assert (verdict["lower"], verdict["verdict"]) == ("b", "beyond")
    assert verdict["value"] == pytest.approx(100 * refused[table["group"] == "b"].mean(), abs=0.06)
    assert f"{refused.mean():.1%} are no answer" in " ".join(capsys.readouterr().out.split())
    assert "There is an answer for 100.0% of" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_member_that_never_answers_is_named_and_so_is_a_value_that_never_occurs():
    with pytest.raises(InputError, match="'m2' has no answer in any row"):
        audited(answers().assign(m2="skip"), abstain="skip")
    votes = answers(classes=("a", "b", "c")).drop(columns="truth")
    with pytest.warns(fairens.Note, match="No vote is 'skipped'"):
        fairens.audit(votes, sensitive_features="group", abstain="skipped")
