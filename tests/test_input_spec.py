"""Sites, families, guesses and problems: what a study resolves from its participants table."""

import numpy as np
import pandas as pd
import pytest

import umax_fic as uf
from umax_fic.brain.cohort import plan_cohort, plan_scoring, read_cohort
from umax_fic.brain.features.connectome_readers import SeriesConnectomeReader
from umax_fic.brain.features.table import TableReader
from umax_fic.brain.repeats import find_duplicate_images
from umax_fic.core.errors import InputError

COUNT = 60
IDS = [f"sub-{index:03}" for index in range(COUNT)]
ROWS = np.arange(COUNT)
OPTIONS = dict(folds=3, inner_folds=2, resamples=0, repeats=1, baselines=False, progress=False)


def simulate_features(ids=IDS, seed=0):
    values = np.random.default_rng(seed).normal(size=(len(ids), 30))
    return pd.DataFrame(values, ids).add_prefix("roi")


def build_table(**columns):
    return pd.DataFrame({"participant_id": IDS, "case": ROWS % 2} | columns)


def load_cohort(table, features=None, **options):
    features = simulate_features(list(table["participant_id"])) if features is None else features
    return read_cohort(plan_cohort(table, TableReader(features), **{"target": "case"} | options))


@pytest.mark.parametrize(
    "name",
    ["SITE_ID", "Scan site", "site_id_l", "centre", "MRIScanner", "batch_no", "Manufacturer"],
)
def test_site_column_is_used_unless_disabled(name):
    table = build_table(**{name: ROWS // 20 + 1})
    cohort = load_cohort(table)
    assert list(cohort.sites) == list(cohort.confounds[name]) == list((ROWS // 20 + 1).astype(str))
    assert ("sites", "sites=False") in [(guess.topic, guess.option) for guess in cohort.guesses]
    for disabled in (False, "none"):
        cohort = load_cohort(table, sites=disabled)
        assert cohort.sites is None and cohort.confounds is None and list(cohort.unused) == [name]


@pytest.mark.parametrize(
    "name, values",
    [
        ("composite", ROWS % 3),
        ("lesion_site", ROWS % 3),
        ("site", "A"),
        ("centre_distance", ROWS // 20),
        ("site_code", ROWS),
        ("family_history", ROWS // 30),
        ("twin", ROWS // 30),
        ("family_id", ROWS),
    ],
)
def test_names_that_the_values_do_not_confirm_have_no_role(name, values):
    cohort = load_cohort(build_table(**{name: values}))
    assert cohort.sites is None and cohort.groups is None


def test_small_and_missing_sites_are_pooled_and_crossed_batches_are_confounds():
    sites = ["X", "Y", None, *np.where(ROWS[3:] < 30, "A", "B")]
    cohort = load_cohort(build_table(site=sites, batch=ROWS % 3))
    assert list(cohort.sites) == ["other sites"] * 3 + sites[3:]
    assert set(cohort.confounds) == {"site", "batch"} and cohort.dropped.empty


def test_site_that_determines_the_class_names_the_option():
    table = build_table(scanner=np.where(ROWS % 2, "A", "B"))
    with pytest.raises(InputError, match="wholly determined.*`sites=False`"):
        uf.biomarker_study(table, features=simulate_features(), target="case", **OPTIONS)


def test_found_site_removes_a_scanner_offset_and_is_optional_in_predict(tmp_path):
    is_a = ROWS < 30
    table = build_table(Site=np.where(is_a, "A", "B"), case=1 * ((ROWS % 5 == 0) ^ is_a))
    features = simulate_features() + np.outer(is_a, np.random.default_rng(1).normal(0, 1.5, 30))
    study = uf.biomarker_study(table, features=features, target="case", **OPTIONS)
    assert study.summary["site_column"] == "Site" and study.summary["auc"] < 0.68
    scores = study.predict(features=features[:3])
    assert np.isfinite(scores["score"]).all() and scores["predicted"].isna().all()


@pytest.mark.parametrize(
    "columns",
    [
        {"rel_family_id": ROWS // 2},
        {"Mother_ID": np.where(ROWS < 30, ROWS // 2 + 1, -ROWS), "Father_ID": ROWS // 2 + 100},
        {"cotwin": [IDS[row ^ 1] for row in ROWS]},
    ],
)
def test_relatives_share_a_group_unless_disabled(columns):
    cohort = load_cohort(build_table(**columns))
    assert list(pd.factorize(cohort.groups)[0]) == list(ROWS // 2)
    assert len(set(cohort.persons)) == COUNT
    assert load_cohort(build_table(**columns), groups=False).groups is None


@pytest.mark.parametrize(
    "template, has_one_anatomy, group_count",
    [
        ("{0:03}_S_{2:04}", False, 60),
        ("UM_{0}_{2:07}", False, 60),
        ("site{0}_{1}", False, 60),
        ("P{0}_2019{2:04}", True, 20),
        ("{0}_{1}.long.{0}_base", False, 20),
    ],
)
def test_similar_ids_are_one_person_only_with_evidence(template, has_one_anatomy, group_count):
    ids = [template.format(row // 3, row % 3, 7 * row) for row in ROWS]
    anatomy = simulate_features(seed=1).to_numpy()[ROWS // 3]
    cohort = load_cohort(
        build_table(participant_id=ids), simulate_features(ids) + has_one_anatomy * anatomy
    )
    assert len(set(cohort.persons)) == group_count
    assert cohort.groups is None if group_count == COUNT else len(set(cohort.groups)) == 20


def test_visit_order_puts_the_baseline_first():
    ids = [f"sub-{row // 3}_ses-{['month12', 'baseline', 'month6'][row % 3]}" for row in ROWS]
    cohort = load_cohort(build_table(participant_id=ids))
    rows = np.flatnonzero(cohort.persons == cohort.persons[0])
    visits = [cohort.ids[row].split("-")[-1] for row in rows[np.argsort(cohort.visit_order[rows])]]
    assert visits == ["baseline", "month6", "month12"]


def test_duplicates_are_found_in_a_partitioned_cohort():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2600, 40))
    X[-20:] = X[:20] + 0.02 * rng.normal(size=(20, 40))
    assert find_duplicate_images(X, binary=False).tolist() == [*range(2580), *range(20)]


def test_invalid_subjects_are_left_out_up_to_a_tenth_of_a_class():
    ages = [*np.random.default_rng(0).integers(50, 70, COUNT)]
    ages[0], ages[2], ages[4] = "89+", 999, 777
    cohort = load_cohort(build_table(age=ages), confounds=["age"])
    assert cohort.ids == [name for name in IDS if name not in IDS[0:5:2]]
    assert [problem.scope for problem in cohort.problems] == ["subject"] * 3
    ages[6] = "unknown"
    with pytest.raises(InputError, match="4 of the 30 '0' subjects"):
        load_cohort(build_table(age=ages), confounds=["age"])
    options = {"confounds": ["age"], "missing_codes": [777, "unknown"]}
    assert load_cohort(build_table(age=ages), **options).n_subjects == 56


def test_unused_columns_are_typed_and_never_stop_a_study():
    table = build_table(iq=["n/a", "x", *ROWS[2:] + 90], sex=["F", "M"] * 30, note="1,234")
    unused = load_cohort(table).unused
    np.testing.assert_array_equal(unused["iq"], [np.nan, np.nan, *ROWS[2:] + 90])
    assert list(unused["sex"][:2]) == ["F", "M"] and list(unused) == ["iq", "sex", "note"]


def test_time_beside_an_event_column_needs_a_statement():
    table = build_table(months=ROWS + 1.5, relapsed=["no", "yes"] * 30)
    with pytest.raises(InputError, match="`event='relapsed'`.*`event=False`"):
        load_cohort(table, target="months", event=None)
    cohort = load_cohort(table, target="months", event="relapsed")
    assert list(cohort.target.decode_columns(cohort.y)["event"]) == list(ROWS % 2)


def test_saved_model_reads_new_subjects_by_its_specification(tmp_path):
    table = build_table().rename(columns={"participant_id": "code"})
    features = simulate_features().add(table["case"].to_numpy(), axis=0).reset_index(names="code")
    options = {"target": "case", "id_column": "code", "missing_codes": ["7"], **OPTIONS}
    study = uf.biomarker_study(table, features=features, **options)
    model = uf.load(study.export_model(tmp_path / "model"))
    scores = [
        model.predict(participants=table, features=features.assign(roi0=value))["score"]
        for value in (7, np.nan)
    ]
    np.testing.assert_allclose(*scores)


def test_series_are_cut_only_where_length_goes_with_the_target():
    rng, table = np.random.default_rng(0), build_table(site=np.where(ROWS < 30, "A", "B"))
    lengths = np.where(ROWS < 30, 120, 80)
    series = {name: rng.normal(size=(count, 4)) for name, count in zip(IDS, lengths, strict=True)}

    def read_series(inputs, **options):
        return read_cohort(
            plan_cohort(table, SeriesConnectomeReader(inputs, options), target="case")
        )

    assert list(read_series(series).technical["volumes"]) == list(lengths)
    halved = {
        name: run[: len(run) // (1 + row % 2)] for row, (name, run) in enumerate(series.items())
    }
    cohort = read_series(halved)
    assert list(cohort.technical["volumes"]) == list(lengths // 2)
    expected = np.corrcoef(series[IDS[0]][:60].T)[np.triu_indices(4, 1)]
    np.testing.assert_allclose(cohort.X[0, :6], expected, atol=1e-6)
    assert read_series(halved, cut_scans=False).technical["volumes"][0] == 120

    space = type(cohort.space).from_arrays(cohort.space.to_arrays())
    reader = space.build_reader({"connectomes": None, "series": series}, None)
    new = read_cohort(plan_scoring(reader, table, confounds={"site": ["A", "B"]}, spec=cohort.spec))
    np.testing.assert_allclose(new.X, cohort.X, atol=1e-6)
