"""`predict` on shifted cohorts, `evaluate` and `compare_maps`, on simulated tables."""

import html
import io
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.ndimage import gaussian_filter
from scipy.special import logit
from sklearn import metrics as sklearn_metrics
from typer.testing import CliRunner

import umax_fic as uf
from umax_fic.brain.features.relabelling import iterate_moves
from umax_fic.brain.features.volume import VolumeSpace
from umax_fic.brain.volume.grid import Grid
from umax_fic.cli import app
from umax_fic.io.result_store import write_result
from umax_fic.studies.biomarker.cohort_differences import measure_association
from umax_fic.validation.conformal import find_covered_scans

OPTIONS = {"folds": 3, "inner_folds": 2, "resamples": 0, "repeats": 1, "baselines": False}
OPTIONS |= {"progress": False}


def simulate_cohort(seed, count=150, mean_age=50, prevalence=0.5):
    """Thickness falls with age in regions 0 to 7, and with the illness in regions 8 to 10."""
    rng = np.random.default_rng(seed)
    ids = pd.Index([f"sub-{seed:02}x{k:03}" for k in range(count)], name="participant_id")
    is_patient = rng.permutation(count) < prevalence * count
    ages, values = rng.normal(mean_age, 10, count), rng.normal(2.7, 0.1, (count, 20))
    values[:, :8] -= 0.005 * ages[:, None]
    values[:, 8:11] -= 0.1 * is_patient[:, None]
    columns = {"age": ages, "group": np.where(is_patient, "patient", "control")}
    participants = pd.DataFrame(columns | {"sex": rng.choice(["F", "M"], count)}, ids)
    return participants.reset_index(), pd.DataFrame(values, ids).add_suffix("_thickness")


def run_study(participants, features, **options):
    return uf.biomarker_study(participants, features=features, **OPTIONS | options)


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def get_values(validation, subset="all"):
    return validation.metrics.set_index(["subset", "metric"]).loc[subset, "value"].to_dict()


def export_without_report(study, directory):
    return write_result(directory, study.kind, study._remove_subject_data().to_files())


@pytest.fixture(scope="module")
def age_study():
    return run_study(*simulate_cohort(0), target="age")


@pytest.fixture(scope="module")
def class_study():
    return run_study(*simulate_cohort(0), target="group", positive="patient", confounds=["age"])


@pytest.mark.parametrize("gain, offset", [(1, 0.15), (1, -0.07), (1.05, 0)])
def test_shifted_cohort_has_no_predicted_ages(age_study, gain, offset):
    participants, features = simulate_cohort(1)
    result = age_study.predict(participants=participants, features=gain * features + offset)
    assert result.filter(regex="predicted|gap").isna().all(axis=None)
    assert result["score"].notna().all() and set(result["withheld"]) == {"shifted cohort"}
    assert result.attrs["r"] > 0.7 and abs(result.attrs["calibration_offset"]) > 6
    assert "mean absolute error" in result.attrs["notes"][-1]


def test_reference_column_corrects_an_offset(age_study):
    participants, features = simulate_cohort(1)
    participants["calibrates"] = 1 * (participants.index < 30)
    result = age_study.predict(None, participants, features=features + 0.15, reference="calibrates")
    assert result["predicted"].notna().all() and result.attrs["mae"] < 6
    assert abs(result["age_gap"].mean()) < 2


def test_calibrated_interval_and_gap_match_their_definitions(age_study):
    participants, features = simulate_cohort(1)
    plain = age_study.predict(None, participants, features=features)
    reference = list(participants["participant_id"][:8])
    calibrated = age_study.predict(None, participants, features=features, reference=reference)
    widths = [table.eval("predicted_high - predicted_low") for table in (plain, calibrated)]
    assert np.allclose(widths[1] / widths[0], np.sqrt(9 / 8))
    assert calibrated["age_gap"][:8].mean() == pytest.approx(0, abs=1e-9)


def test_cohort_differences_and_offset_match_their_definitions(age_study):
    participants, features = simulate_cohort(1, mean_age=40)
    validation = age_study.evaluate(participants, features=features + 0.05)
    old, new = simulate_cohort(0)[0]["age"], participants["age"]
    expected = (new.mean() - old.mean()) / np.sqrt((old.var() + new.var()) / 2)
    assert validation.differences["standardised_difference"][0] == pytest.approx(expected, 0.01)
    expected = new.mean() - validation.scores["predicted"].mean()
    assert expected > 1 and get_values(validation)["calibration_offset"] == pytest.approx(expected)


def test_expected_map_correlation_matches_spearman_brown_definition(age_study):
    studies = [
        replace(age_study, summary=age_study.summary | {"agreement": agreement})
        for agreement in (1 / 3, 2 / 3)  # the reliabilities are 0.5 and 0.8
    ]
    assert uf.compare_maps(*studies)["expected_r"][0] == pytest.approx(np.sqrt(0.5 * 0.8))


@pytest.mark.parametrize("offset", [0.15, -0.15])
def test_shifted_cohort_has_no_labels(class_study, offset):
    participants, features = simulate_cohort(1, 30)
    result = class_study.predict(
        None, participants.drop(columns="group"), features=features + offset
    )
    assert result[["predicted", "probability", "predicted_set"]].isna().all(axis=None)


@pytest.mark.parametrize("count", [1, 8, 300])
def test_other_patients_on_the_same_scanner_are_predicted(age_study, class_study, count):
    for seed, (mean_age, prevalence) in enumerate([(32, 0), (68, 1), (50, 0.1)], 1):
        participants, features = simulate_cohort(seed, count, mean_age, prevalence)
        assert "withheld" not in class_study.predict(None, participants, features=features)
        if count < 300 or prevalence == 0.1:  # to the age model, the illness is another shift
            assert "withheld" not in age_study.predict(None, participants, features=features)


def test_other_scale_gets_no_prediction_even_with_reference_subjects(age_study):
    participants, features = simulate_cohort(1, 50)
    rescaled = features.mean() + 3 * (features - features.mean())
    reference = list(participants["participant_id"][:10])
    result = age_study.predict(None, participants, features=rescaled, reference=reference)
    assert result["predicted"].isna().all() and set(result["withheld"]) == {
        "cohort on another scale"
    }


def test_outlying_scan_is_withheld_and_the_others_are_predicted(age_study):
    _, features = simulate_cohort(1, 50)
    features.iloc[0, :8] += np.tile([0.7, -0.7], 4)
    assert age_study.predict(features=features[:1])["predicted"].isna().all()
    predicted = age_study.predict(features=features).dropna(subset="predicted")
    assert list(predicted["participant_id"]) == list(features.index[1:])


def test_intervals_and_sets_cover_new_subjects(age_study, class_study):
    participants, features = simulate_cohort(1, 900)
    ages, labels = (
        study.predict(None, participants, features=features) for study in (age_study, class_study)
    )
    assert 0.85 < find_covered_scans(ages).mean() < 0.95
    assert 0.85 < find_covered_scans(labels).mean() < 0.98
    assert set(labels["predicted_set"]) == {"control", "patient", "control | patient"}
    assert abs(ages["age_gap"].corr(ages["observed"])) < 0.2
    assert (ages["predicted"] - ages["observed"]).corr(ages["observed"]) < -0.4


def test_metrics_of_a_number_match_other_libraries(age_study):
    participants, features = simulate_cohort(1)
    validation = age_study.evaluate(participants, features=features + 0.15, subgroups="sex")
    scores = validation.scores.merge(participants)
    for subset, rows in {"all": scores, "sex=F": scores.query("sex == 'F'")}.items():
        observed = rows["observed"]
        predicted = rows["predicted"]
        values = get_values(validation, subset)
        assert values["r"] == pytest.approx(observed.corr(rows["score"]))
        assert values["r2"] == pytest.approx(sklearn_metrics.r2_score(observed, predicted))
        assert values["mae"] == pytest.approx(
            sklearn_metrics.mean_absolute_error(observed, predicted)
        )
        slope = sm.OLS(observed, sm.add_constant(predicted)).fit().params["predicted"]
        assert values["calibration_slope"] == pytest.approx(slope)
    errors = validation.comparison.query("metric == 'mae'").set_index("model")
    expected = (scores["observed"] - age_study.scores["observed"].mean()).abs().mean()
    assert errors["value"]["no model"] == pytest.approx(expected, rel=1e-5)
    assert errors["gain_high"]["no model"] < 0 and "are shifted" in validation.headline


def test_metrics_of_classes_match_other_libraries(class_study):
    participants, features = simulate_cohort(1, prevalence=0.3)
    validation = class_study.evaluate(participants, features=features, subgroups="age")
    scores, values = validation.scores, get_values(validation)
    y = scores["observed"] == "patient"
    labels = scores["predicted"] == "patient"
    p = scores["probability"]
    expected = {
        "auc": sklearn_metrics.roc_auc_score(y, scores["score"]),
        "sensitivity": sklearn_metrics.recall_score(y, labels),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, labels),
        "brier": sklearn_metrics.brier_score_loss(y, p),
        "calibration_slope": sm.Logit(y, sm.add_constant(logit(p))).fit(disp=False).params.iloc[1],
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected)
    benefit = validation.net_benefit.set_index(["model", "threshold"])["net_benefit"]
    assert benefit["model", 0.5] == pytest.approx(np.mean(labels & y) - np.mean(labels & ~y))
    gains = validation.comparison.set_index(["metric", "model"])["gain_low"]
    assert gains["auc", "covariates alone"] > 0.1
    assert (
        list(validation.metrics.query("variable == 'age' and metric == 'auc'").n_scans) == [50] * 3
    )
    assert validation.internal.set_index("metric")["value"]["auc"] == class_study.summary["auc"]


def test_reference_subjects_are_not_evaluated(age_study):
    participants, features = simulate_cohort(1)
    participants["calibrates"] = np.where(participants.index < 30, "yes", "")
    validation = age_study.evaluate(participants, features=features + 0.15, reference="calibrates")
    assert list(validation.scores["participant_id"]) == list(participants["participant_id"][30:])
    assert get_values(validation)["mae"] < 6 and set(validation.metrics["n_scans"]) == {120}


def test_training_subjects_are_refused_and_namesakes_are_not(age_study, tmp_path):
    (old, old_features), (new, features) = simulate_cohort(0), simulate_cohort(1)
    namesakes = new.assign(participant_id=old["participant_id"])
    assert len(age_study.evaluate(namesakes, features=features.set_axis(old_features.index)).scores)
    with pytest.raises(uf.InputError, match="150 of these scans"):
        age_study.evaluate(
            old, features=old_features + 0.5 * (features - features.mean()).to_numpy()
        )
    features.iloc[7] = old_features.iloc[3].round(3)
    with pytest.raises(uf.InputError, match=r"training cohort \(sub-01x007\)"):
        age_study.evaluate(new, features=features)
    with pytest.raises(uf.InputError, match="training cohort"):
        uf.load(export_without_report(age_study, tmp_path)).evaluate(old, features=old_features)
    with pytest.raises(uf.InputError, match="no column 'age'"):
        age_study.evaluate(new.drop(columns="age"), features=features)


def test_several_classes_are_averaged():
    def simulate(seed):
        participants, features = simulate_cohort(seed)
        participants.loc[participants["age"] > 55, "group"] = "old"
        return participants, features

    participants, features = simulate(1)
    validation = run_study(*simulate(0), target="group").evaluate(participants, features=features)
    scores = validation.scores
    aucs = [
        sklearn_metrics.roc_auc_score(scores["observed"] == name, scores[f"score_{name}"])
        for name in ("control", "old", "patient")
    ]
    assert get_values(validation)["auc"] == pytest.approx(np.mean(aucs))
    assert "<figure>" in validation.report


def test_time_to_event_has_a_c_index():
    def simulate(seed):
        (participants, features), rng = simulate_cohort(seed), np.random.default_rng(seed)
        times = rng.exponential(20 * np.exp((50 - participants["age"]) / 10))
        return participants.assign(months=times.clip(0, 40), relapsed=1 * (times < 40)), features

    participants, features = simulate(1)
    study = run_study(*simulate(0), target="months", event="relapsed")
    validation = study.evaluate(participants, features=features)
    times, events, scores = validation.scores[["observed", "event", "score"]].to_numpy().T
    is_earlier = (times[:, None] < times) & (events[:, None] == 1)
    expected = (scores[:, None] > scores)[is_earlier].mean()
    assert get_values(validation)["c_index"] == pytest.approx(expected) and expected > 0.62
    assert study.predict(None, participants, features=features).attrs["c_index"] == pytest.approx(
        expected
    )
    assert "Kaplan-Meier" in validation.report


def test_command_evaluates_an_export_by_site(class_study, tmp_path):
    participants, features = simulate_cohort(1)
    participants["site"] = np.repeat(["<b>North</b>", "South"], 75)
    participants.loc[4, "age"] = np.nan
    participants.to_csv(tmp_path / "participants.csv", index=False)
    features.to_csv(tmp_path / "features.csv")
    model, out = export_without_report(class_study, tmp_path / "model"), tmp_path / "validation"
    inputs = tmp_path / "participants.csv", "--features", tmp_path / "features.csv"
    run = run_command("evaluate", model, *inputs, "--subgroups", "sex", "--out", out)
    assert run.exit_code == 0 and "On 149 new scans, within sites" in run.stdout
    validation, report = uf.load(out), (out / "report.html").read_text(encoding="utf-8")
    expected = ["all", "within sites", "<b>North</b>", "South", "sex=F", "sex=M"]
    assert list(validation.metrics["subset"].unique()) == expected
    assert "<b>North" not in report and (out / "figures" / "net_benefit.pdf").exists()
    assert not re.search(rf"sub-01x|{re.escape(tmp_path.name)}", html.unescape(report))
    assert validation.replication["replicated"].all() and len(validation.replication)
    assert run_command("evaluate", model, *inputs, "--out", model, "--overwrite").exit_code == 1


def test_replication_holds_its_level_with_a_confound_and_repeated_scans():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(300):
        z, signal, y = np.repeat(rng.normal(size=(3, 40)), 2, axis=1)
        arrays = signal + z + 0.2 * rng.normal(size=80), y * abs(signal) + z, z[:, None]
        p_values.append(measure_association(*arrays, np.arange(80) // 2, 1)[3])
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.085


def test_shifts_hold_their_level_on_smooth_maps():
    mask = np.linalg.norm(np.indices((12, 12, 12)) - 5.5, axis=0) < 6
    rng = np.random.default_rng(0)
    moves = np.array(list(islice(iterate_moves(VolumeSpace(Grid(mask, np.eye(4))), rng), 99)))
    p_values = []
    for _ in range(100):
        first, second = gaussian_filter(rng.normal(size=(2, 12, 12, 12)), (0, 1.5, 1.5, 1.5))[
            :, mask
        ]
        null = [np.corrcoef(first[move[move >= 0]], second[move >= 0])[0, 1] for move in moves]
        p_values.append(np.mean(null >= np.corrcoef(first, second)[0, 1]))
    assert np.mean(np.array(p_values) < 0.05) < 0.1


def test_connectome_maps_are_compared_with_their_regions_permuted():
    def run_simulated_study(seed):
        runs, is_case = np.random.default_rng(seed).normal(size=(60, 10, 80)), np.arange(60) % 2
        runs[:, 1:4] += 0.5 * is_case[:, None, None] * runs[:, :1]
        ids = [f"sub-{k:02}" for k in range(60)]
        participants = pd.DataFrame({"participant_id": ids, "case": is_case})
        matrices = dict(zip(ids, map(np.corrcoef, runs), strict=True))
        return uf.biomarker_study(participants, connectomes=matrices, target="case", **OPTIONS)

    table = uf.compare_maps(run_simulated_study(0), run_simulated_study(1))
    assert (table["r"] > table["chance_high"]).all() and (table["p_value"] < 0.05).all()


def test_compare_aligns_columns_and_classes(class_study, age_study, tmp_path):
    participants, features = simulate_cohort(1)
    options = {"target": "group", "positive": "control", "confounds": ["age"]}
    second = run_study(participants, features.iloc[:, :0:-1], **options)
    studies = {"first": class_study, "second": second}
    paths = [export_without_report(study, tmp_path / name) for name, study in studies.items()]
    run = run_command("compare", *paths)
    table = pd.read_csv(io.StringIO(run.stdout), sep="\t").set_index("quantity")
    expected = -class_study.weights["patient"].corr(second.weights["control"])
    assert table["r"]["map"] == pytest.approx(expected) and table["p_value"].max() < 0.05
    assert set(table["n_features"]) == {19} and "beyond chance" in run.stderr
    assert uf.compare_maps(age_study, second)["p_value"].min() > 0.05
    other = run_study(participants, features.add_prefix("other"), **options)
    with pytest.raises(uf.InputError, match="share 0 of"):
        uf.compare_maps(class_study, other)
