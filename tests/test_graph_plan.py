"""A graph study's plan: exclusions, guesses, BIDS directories, sites, visits and scan length."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from umax_fic import InputError
from umax_fic.brain.series import read_series
from umax_fic.studies.graph.config import GraphConfig
from umax_fic.studies.graph.plan import plan_graph_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IDS = [f"sub-{index:02}" for index in range(24)]
TABLE = pd.DataFrame({"participant_id": IDS, "group": ["control", "patient"] * 12})


def make_run(seed, volume_count=60):
    values = np.random.default_rng(seed).normal(size=(volume_count, 3))
    return pd.DataFrame(values, columns=list("ABC"))


def make_cohort():
    return {name: make_run(seed) for seed, name in enumerate(IDS)}


def build_plan(series, table=TABLE, target="group", **options):
    config = GraphConfig(series, participants=table, target=target, progress=False, **options)
    return plan_graph_study(config)


def list_overrides(plan):
    return [guess.option for guess in plan.spec.guesses]


@pytest.mark.parametrize(
    "run, cause",
    [
        (make_run(0), "copy"),
        (make_run(99, 10), "lag pairs"),
        (make_run(99).add_prefix("x"), "other regions"),
        (np.ones(60), "cannot be read"),
        ([make_run(98), 100 * make_run(99)], "do not fit"),
        (make_run(99).assign(A=0.0), "focus"),
    ],
)
def test_bad_subject_is_left_out_and_listed(run, cause):
    plan = build_plan(make_cohort() | {"sub-05": run}, focus="A")
    ((subject, reason),) = plan.dropped_subjects
    assert subject == "sub-05" and cause in reason and not plan.design.dropped
    assert plan.design.summary["sizes"] == {"control": 12, "patient": 11}
    assert "Left out: sub-05" in plan.describe_inputs()


def test_losing_a_tenth_of_one_group_stops_the_study():
    cohort = make_cohort() | {"sub-05": np.ones(60)}
    assert len(build_plan(cohort | {"sub-06": np.ones(60)}).series) == 22
    with pytest.raises(InputError, match="2 of the 12 'patient' subjects"):
        build_plan(cohort | {"sub-07": np.ones(60)})


@pytest.mark.parametrize("column", ["site", "centre", "Site ID"])
@pytest.mark.parametrize("option", [None, "covariates", "sites"])
def test_site_codes_are_categories_stated_or_not(column, option):
    codes = np.repeat([1, 2, 3, 4], 6)
    plan = build_plan(
        make_cohort(), TABLE.assign(**{column: codes}), **{option: column} if option else {}
    )
    nuisance, indicators = plan.design.model.nuisance, np.eye(5)[codes]
    assert_allclose(nuisance @ np.linalg.lstsq(nuisance, indicators)[0], indicators, atol=1e-9)
    assert ("sites=False" in list_overrides(plan)) == (option is None)
    assert plan.design.summary["covariates"] == [column] and plan.design.classes is None


def test_sites_can_be_turned_off():
    table = TABLE.assign(site=["A", "B"] * 12)
    with pytest.raises(InputError, match="`sites=False`"):
        build_plan(make_cohort(), table)
    assert build_plan(make_cohort(), table, sites=False).design.model.nuisance.shape[1] == 1


def test_relatives_are_one_unit():
    table = TABLE.assign(family_id=np.arange(24) // 2)
    assert_array_equal(build_plan(make_cohort(), table).design.model.subjects, table["family_id"])
    assert build_plan(make_cohort(), table, groups=False).design.model.subject_count == 24


def test_scans_are_cut_only_if_their_length_goes_with_the_target():
    halved = {name: make_run(k, 40 if k % 2 else 80) for k, name in enumerate(IDS)}
    plan = build_plan(halved, events={name: np.arange(len(run)) for name, run in halved.items()})
    assert {(s.n_pairs, len(s.inputs[0])) for s in plan.series} == {(39, 40)}
    assert "cut_scans=False" in list_overrides(plan)
    assert build_plan(halved, cut_scans=False).series[0].n_pairs == 79
    balanced = {name: make_run(k, 40 if k < 12 else 80) for k, name in enumerate(IDS)}
    assert build_plan(balanced).series[-1].n_pairs == 79


def test_censoring_that_goes_with_the_target_is_a_covariate():
    counts = np.random.default_rng(0).integers(0, 4, 24) + 3 * (np.arange(24) % 2)
    censor = {name: np.arange(60) < count for name, count in zip(IDS, counts, strict=True)}
    design = build_plan(make_cohort(), censor=censor).design
    assert np.corrcoef(design.model.nuisance[:, -1], counts)[0, 1] == pytest.approx(1)
    assert design.summary["covariates"] == ["censored share"] and design.classes is None
    assert build_plan(make_cohort(), censor=censor, adjust_censoring=False).design.classes


def test_bids_sessions_files_are_one_table(tmp_path):
    for index, name in enumerate(IDS[:6]):
        sessions = pd.DataFrame({"session_id": ["ses-1", "ses-2"], "age": [20 + index, 22 + index]})
        sessions.to_csv(tmp_path / f"{name}_sessions.tsv", sep="\t", index=False)
    series = {name: {"1": make_run(k), "2": make_run(9 + k)} for k, name in enumerate(IDS[:6])}
    design = build_plan(series, str(tmp_path / "sub-*_sessions.tsv"), "age").design
    assert design.model.is_within
    assert_allclose(np.diff(design.model.tested.reshape(6, 2)), 2)


def write_conn_exports(directory, labels):
    """Six subjects' CSV files of two sessions, and a table with a row for each of `labels`."""
    rows = []
    for index in range(6):
        frame = make_run(index).rename(columns="atlas.{}_1".format)
        frame.insert(0, "SessionNumber", np.repeat([1, 2], 30))
        frame.to_csv(directory / (name := f"dROI_Subject00{index + 1}.csv"), index=False)
        rows += [{"id": IDS[index], "series": name, "session": label} for label in labels]
    return directory / "dROI_*.csv", pd.DataFrame(rows)


@pytest.mark.parametrize("labels", [["pre", "post"], ["post", "pre"], ["2", "1"]])
def test_conn_sessions_are_the_visits_of_the_table(labels, tmp_path):
    later = "post" if "post" in labels else "2"
    plan = build_plan(*write_conn_exports(tmp_path, labels), "session", positive=later)
    assert_allclose(plan.series[0].split_visits()[later][0], make_run(0)[30:])
    assert plan.design.model.is_within and "run_visits" in list_overrides(plan)


def test_conn_sessions_in_unknown_order_need_run_visits(tmp_path):
    series, table = write_conn_exports(tmp_path, ["drug", "placebo"])
    with pytest.raises(InputError, match="`run_visits`"):
        build_plan(series, table, "session", positive="drug")
    plan = build_plan(series, table, "session", positive="drug", run_visits=["placebo", "drug"])
    assert_allclose(plan.series[0].split_visits()["drug"][0], make_run(0)[30:])


def test_xcpd_directory_brings_its_flags(tmp_path):
    drop = np.arange(60) == 7
    for seed, name in enumerate(IDS[:2]):
        (func := tmp_path / name / "ses-1" / "func").mkdir(parents=True)
        prefix = f"{func}/{name}_ses-1_task-rest"
        flags = pd.DataFrame({"framewise_displacement": 1.0 * drop})
        flags.to_csv(f"{prefix}_outliers.tsv", sep="\t", index=False)
        for atlas, run in {"Gordon": make_run(seed), "Glasser": make_run(9 + seed)}.items():
            path = f"{prefix}_space-fsLR_seg-{atlas}_stat-mean_timeseries.tsv"
            run[~drop].to_csv(path, sep="\t", index=False)
    with pytest.raises(InputError, match="seg-Glasser, seg-Gordon.*`entities="):
        read_series(tmp_path)
    _, second = read_series(tmp_path, entities="seg-Gordon")
    assert_allclose(second.runs[0], np.where(drop[:, None], np.nan, make_run(1)))


def test_fmriprep_directory_brings_its_confounds(tmp_path):
    (func := tmp_path / "sub-01" / "func").mkdir(parents=True)
    codes = np.ones((6, 6, 6), np.int16) * np.repeat([1, 2, 3], 2)[:, None, None].astype(np.int16)
    affine = nib.affines.from_matvec(2 * np.eye(3), [-5, -5, -5])
    bold = nib.Nifti1Image(100 + make_run(0).to_numpy().T[codes - 1], affine)
    bold.to_filename(func / "sub-01_task-rest_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz")
    confounds = make_run(1).set_axis(["trans_x", "csf", "global_signal"], axis=1)
    confounds.to_csv(func / "sub-01_task-rest_desc-confounds_timeseries.tsv", sep="\t", index=False)
    (series,) = read_series(tmp_path, atlas=nib.Nifti1Image(codes, affine))
    assert series.confounds == ("trans_x", "csf")
    assert_allclose(series.runs[0].corrwith(confounds["csf"]), 0, atol=1e-9)
