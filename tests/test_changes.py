"""Change between visits as the features of a study."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import umax_fic as uf

QUICK = dict(folds=3, inner_folds=2, repeats=1, resamples=0, baselines=False, progress=False)


def simulate_visits(seed, count=60):
    """Patients lose 1 a year in the first feature, which is little beside its spread of 20."""
    rng, people = np.random.default_rng(seed), np.repeat(np.arange(count), 2)
    years = np.tile([0, 1], count) * rng.uniform(1, 4, 2 * count).round(1)
    values = rng.normal(200, 20, (count, 8))[people] + rng.normal(0, 0.5, (2 * count, 8))
    values[:, 0] -= people % 2 * years
    keys = pd.DataFrame({"participant_id": [f"sub-{seed}{person:02}" for person in people]})
    keys["session"] = np.tile(["ses-2", "ses-10"], count)  # not in alphabetical order
    table = keys.assign(group=np.where(people % 2, "patient", "control"), years=years)
    return table, keys.join(pd.DataFrame(values).add_prefix("roi"))


@pytest.mark.parametrize("visit_time", [None, "years"])
def test_change_finds_a_decline_and_predicts_new_people(visit_time, tmp_path):
    table, features = simulate_visits(0)
    options = {"target": "group", "change": True, "visit_time": visit_time}
    study = uf.biomarker_study(table[:-1], features=features[:-1], **options, **QUICK)
    assert study.summary["n_subjects"] == 59 and study.summary["auc"] > 0.85
    assert (
        study.weights["patient"].abs().idxmax() == "roi0" and study.weights["patient"]["roi0"] < 0
    )
    assert study.dropped.to_numpy().tolist() == [["sub-059", "only one visit"]]
    new_table, new_features = simulate_visits(1)
    scores = uf.load(study.save(tmp_path / "result")).predict(
        features=new_features[::-1], participants=new_table
    )
    assert len(scores) == 60 and np.mean(scores["predicted"] == scores["observed"]) > 0.8


def test_change_pairs_images_by_their_sessions(tmp_path):
    table, features = simulate_visits(0, 30)
    for row, values in zip(table.itertuples(), features.filter(like="roi").to_numpy(), strict=True):
        image = nib.Nifti1Image(values.reshape(2, 2, 2).astype(np.float32), np.eye(4))
        image.to_filename(tmp_path / f"{row.participant_id}_{row.session}.nii")
    people = table.drop_duplicates("participant_id")[["participant_id", "group"]]
    study = uf.biomarker_study(
        people, str(tmp_path / "*.nii"), target="group", change=True, **QUICK
    )
    weights = study.map.get_fdata().ravel()
    assert len(study.scores) == 30 and weights.argmin() == np.abs(weights).argmax() == 0


def test_saved_change_study_of_connectomes_predicts_as_before(tmp_path):
    """In patients, regions 0 and 1 become correlated between the visits."""

    def write_connectomes(seed):
        table, rng = simulate_visits(seed, 24)[0], np.random.default_rng(seed)
        (directory := tmp_path / str(seed)).mkdir()
        for row in table.itertuples():
            series = rng.normal(size=(100, 5))
            if row.group == "patient" and row.session == "ses-10":
                series[:, 1] += series[:, 0]
            matrix = pd.DataFrame(series).add_prefix("roi").corr()
            matrix.to_csv(directory / f"{row.participant_id}_{row.session}.csv")
        return {"participants": table, "connectomes": str(directory / "*.csv")}

    study = uf.biomarker_study(**write_connectomes(0), target="group", change=True, **QUICK)
    assert study.weights["patient"].idxmax() == ("roi0", "roi1")
    new_inputs = write_connectomes(1)
    scores = uf.load(study.save(tmp_path / "result")).predict(**new_inputs)
    pd.testing.assert_frame_equal(scores, study.predict(**new_inputs))
    assert len(scores) == 24 and scores.attrs["auc"] > 0.9


def test_change_without_a_second_visit_is_refused():
    table, features = simulate_visits(0, 30)
    with pytest.raises(uf.InputError, match="two visits"):
        uf.biomarker_study(
            table[::4].assign(group=["control", "patient"] * 7 + ["control"]),
            features=features[::4],
            target="group",
            change=True,
            **QUICK,
        )
