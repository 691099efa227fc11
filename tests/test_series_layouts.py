"""Series as labs name and save them: whose they are, what is ignored, and what new ones need."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import savemat
from scipy.signal import lfilter

import umax_fic as uf
from umax_fic.brain.join import match_rows
from umax_fic.brain.series import read_series
from umax_fic.io.participants import read_participants
from umax_fic.io.result_store import write_result
from umax_fic.studies.graph.config import GraphConfig
from umax_fic.studies.graph.plan import plan_graph_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = ["PCC", "mPFC", "V1", "Insula"]
FAST_OPTIONS = {"baselines": False, "n_boot": 0, "progress": False}


def make_run(seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(60, 4)), columns=NAMES)


def write_runs(directory, names):
    for seed, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        make_run(seed).to_csv(directory / name, sep="\t", index=False)
    return [directory / name for name in names]


def to_cell_array(items):
    cell = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        cell[0, index] = item
    return cell


@pytest.mark.parametrize(
    "template",
    [
        "study_2/site_1/P{0:03}_rest_run1.tsv",
        "sub-study/P{0:03}_rest.tsv",
        "P{0:03}_sub-cortical.tsv",
        "P{0:03}/MNINonLinear/rfMRI_REST1_LR.tsv",
        "2024-01-03/ROISignals_P{0:03}.txt",
        "sub-P{0:03}/ses-1/func/sub-P{0:03}_ses-1_run-2_seg-4S156_timeseries.tsv",
    ],
)
def test_id_comes_from_the_part_of_the_name_that_varies(tmp_path, template):
    files = write_runs(tmp_path, [template.format(number) for number in range(1, 7)])
    table = pd.DataFrame({"id": [f"P{number}" for number in range(6, 0, -1)]})
    table["group"] = ["patient"] * 3 + ["control"] * 3
    plan = plan_graph_study(GraphConfig(files, participants=table, target="group", progress=False))
    groups = {item.files[0]: plan.design.groups[item.subject] for item in plan.series}
    assert [groups[str(file)] for file in files] == ["control"] * 3 + ["patient"] * 3


@pytest.mark.parametrize("directories", [("site1", "site2"), ("NYU", "UCLA"), ("ds001", "ds002")])
def test_same_label_at_two_sites_is_rejected(tmp_path, directories):
    files = write_runs(tmp_path, [f"{name}/sub-01_timeseries.tsv" for name in directories])
    with pytest.raises(uf.InputError, match="two people or two runs"):
        read_series(files)


@pytest.mark.parametrize(
    "names",
    [
        ["pre/sub-01.tsv", "post/sub-01.tsv"],
        ["scan1/sub-01.tsv", "scan2/sub-01.tsv"],
        ["sub-pilot/run1.tsv", "sub-pilot/run2.tsv"],
        ["sub-01/ses-a/rest.tsv", "sub-01/ses-b/rest.tsv"],
    ],
)
def test_visits_and_runs_of_one_label_are_one_subject(tmp_path, names):
    assert [len(item.runs) for item in read_series(write_runs(tmp_path, names))] == [2]


def test_conn_mat_and_its_csv_export_are_one_scan(tmp_path):
    names = ["Grey Matter", *(f"atlas.{name}" for name in NAMES[1:])]
    values, sessions = make_run().to_numpy(), np.repeat([1, 2], 30)
    variables = {"data": to_cell_array(list(values.T[:, :, None])), "names": to_cell_array(names)}
    variables |= {"xyz": to_cell_array(list(np.eye(4, 3))), "data_sessions": sessions[:, None]}
    savemat(tmp_path / "ROI_Subject001_Condition000.mat", variables)
    table = pd.DataFrame(values, columns=[f"{name}_1" for name in names])
    table.insert(0, "SessionNumber", sessions)
    table.to_csv(tmp_path / "dROI_Subject001.csv", index=False, float_format="%.6g")
    (series,) = read_series(tmp_path / "*")
    assert series.subject == "ROI_Subject001" and series.n_pairs == 58
    assert np.array_equal(np.vstack(series.runs), values[:, 1:])


def test_copy_with_fewer_digits_is_rejected(tmp_path):
    np.save(tmp_path / "anna.npy", make_run())
    np.savetxt(tmp_path / "anna_export.txt", make_run(), "%.4f")
    with pytest.raises(uf.InputError, match="same values"):
        read_series(tmp_path / "*")


@pytest.mark.parametrize("shape", [(80, 355), (200, 60)])
@pytest.mark.parametrize("baseline", [0, 1000])
def test_regions_by_volumes_matrix_requires_orientation(tmp_path, shape, baseline):
    """neurolib keeps a subject's BOLD signals as regions by volumes, in the variable `tc`."""
    rng = np.random.default_rng(0)
    signals = lfilter([1], [1, -0.8], rng.normal(size=shape))
    signals += baseline * rng.uniform(1, 2, (shape[0], 1))
    savemat(path := tmp_path / "BOLD_rsfMRI.mat", {"tc": signals})
    for options in ({}, {"regions": pd.DataFrame({"name": NAMES})}):
        with pytest.raises(uf.InputError, match="`orientation='regions-by-volumes'`"):
            read_series(path, **options)
    assert_allclose(read_series(path, orientation="regions-by-volumes")[0].runs[0], signals.T)
    assert_allclose(read_series(signals.T)[0].runs[0], signals.T)


def test_oversized_text_is_rejected_without_parsing(tmp_path, monkeypatch):
    (path := tmp_path / "run.csv").write_text("a,b,c\n" + "0.5,0.25,1.5\n" * 20_001)
    monkeypatch.setattr(pd, "read_csv", lambda *_, **__: pytest.fail("the file was parsed"))
    with pytest.raises(uf.InputError, match="20,001 volumes"):
        read_series(path)


EXTRA_COLUMNS = {
    "framewise_displacement": ["n/a", *np.linspace(0.1, 0.3, 59)[::-1]],
    "comment": ["", "moved; 2,5 mm", "#REF!"] * 20,
    "Cerebellum": [999, *np.sin(np.arange(59))],
    "acquired": pd.date_range("2024-01-01", periods=60, freq="2s"),
}


@pytest.mark.parametrize("name", EXTRA_COLUMNS)
def test_unselected_column_changes_nothing(tmp_path, name):
    make_run().assign(**{name: EXTRA_COLUMNS[name]}).to_csv(tmp_path / "run.csv", index=False)
    for select in (NAMES, f"!{name}"):
        (series,) = read_series(tmp_path / "run.csv", select=select)
        assert_allclose(series.runs, [make_run()])


def test_column_of_long_stretches_is_ignored_only_if_excluded():
    table = make_run().assign(condition=np.repeat([1, 2], 30))
    with pytest.raises(uf.InputError, match="`select='!condition'`"):
        read_series(table, select=NAMES)
    assert_allclose(read_series(table, select="!condition")[0].runs, [make_run()])


@pytest.fixture(scope="module")
def saved_study(tmp_path_factory):
    """A graph of three of four columns, of which Insula is left out."""
    study = uf.graph_study(make_run(), select="!Insula", **FAST_OPTIONS)
    directory = tmp_path_factory.mktemp("graph") / "result"
    return type(study).load(write_result(directory, study.kind, study.to_files()))


NEW_LAYOUTS = {
    "reordered": lambda run: run.iloc[:, ::-1].to_csv(index=False),
    "other case": lambda run: run.rename(columns=str.upper).to_csv(index=False),
    "without the unselected region": lambda run: run[NAMES[:3]].to_csv(index=False),
    "invalid unselected region": lambda run: run.assign(Insula=[np.nan, 999, 0.5] * 20).to_csv(),
    "further columns": lambda run: run.assign(**EXTRA_COLUMNS).to_csv(index=False),
    "no header": lambda run: run.to_csv(index=False, header=False),
    "no header, transposed": lambda run: run.T.to_csv(index=False, header=False),
}


@pytest.mark.parametrize("layout", NEW_LAYOUTS)
def test_new_series_are_read_as_the_training_series(tmp_path, saved_study, layout):
    (path := tmp_path / "new.csv").write_text(NEW_LAYOUTS[layout](make_run(1)))
    assert_allclose(saved_study.predict(path), saved_study.predict(make_run(1)[NAMES[:3]]))


def test_new_series_without_a_region_is_rejected(tmp_path, saved_study):
    make_run(1).rename(columns={"V1": "V2"}).to_csv(path := tmp_path / "new.csv", index=False)
    with pytest.raises(uf.InputError, match="lacks the graph's regions V1"):
        saved_study.predict(path)


def test_new_series_may_lack_a_region_that_was_empty(tmp_path):
    study = uf.graph_study(make_run().assign(V1=0.0), **FAST_OPTIONS)
    make_run(1).drop(columns="V1").to_csv(path := tmp_path / "new.csv", index=False)
    assert_allclose(study.predict(path), study.predict(make_run(1)))


def test_scans_that_differ_only_late_are_no_copies():
    second = pd.concat([make_run()[:50], make_run(1)[50:]])
    assert len(read_series({"a": make_run(), "b": second})) == 2


def test_visits_find_their_rows_and_no_other():
    table = pd.DataFrame({"id": list("aabcc"), "session": ["02", "ses-1", "1", "1", "01"]})
    owners, labels = ["a", "a", "b", "c"], ["1", "2", "2", "1"]
    subjects = match_rows(read_participants(table), owners, labels, "session")
    assert subjects["a"].scans == {0: 2, 1: 1} and subjects["b"].scans == {2: None}
    assert [rows.is_ambiguous for rows in subjects.values()] == [False, False, True]
