"""fic_table for likelihood models, robust covariance and interactions, on simulated data."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import umax_fic as uf

TERMS = ["site", "u"]
X_COEFFICIENT = uf.Coefficient("x")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 160
    frame = pd.DataFrame(rng.standard_normal((n, 2)), columns=["x", "u"])
    frame["site"], frame["sex"] = rng.choice(list("abc"), n), rng.choice(["f", "m"], n)
    eta = 0.5 * frame.x - 0.3 * frame.u + 0.4 * (frame.site == "b")
    years, time = rng.uniform(1, 3, n), rng.exponential(np.exp(-eta))
    grade = pd.cut(eta + rng.logistic(size=n), [-99, -0.5, 1, 99], labels=["low", "mid", "high"])
    return frame.assign(
        y=eta + np.abs(frame.u) * rng.standard_normal(n),
        ill=rng.binomial(1, expit(eta)),
        events=rng.poisson(years * np.exp(eta) * rng.gamma(1.0, size=n)),
        years=years,
        grade=grade,
        code=grade.cat.codes + 1,
        time=time,
        month=np.ceil(6 * time),
        entry=time * rng.uniform(0, 1, n) * rng.binomial(1, 0.3, n),
        status=rng.binomial(1, 0.75, n),
        family=np.arange(n) // 4,
    )


def fit_model(name, terms, data, **options):
    rhs = " ~ " + " + ".join(["x", *terms])
    models = {
        "ols": lambda: smf.ols("y" + rhs, data),
        "logit": lambda: smf.logit("ill" + rhs, data),
        "probit": lambda: smf.probit("ill" + rhs, data),
        "poisson": lambda: smf.poisson("events" + rhs, data),
        "glm": lambda: smf.glm("events" + rhs, data, family=sm.families.NegativeBinomial(alpha=1)),
        "nb2": lambda: smf.negativebinomial("events" + rhs, data, exposure=data.years),
        "nb1": lambda: smf.negativebinomial("events" + rhs, data, loglike_method="nb1"),
        "geometric": lambda: smf.negativebinomial("events" + rhs, data, loglike_method="geometric"),
        "nbp": lambda: sm.NegativeBinomialP.from_formula("events" + rhs, data, p=1.5),
        "multinomial": lambda: smf.mnlogit("code" + rhs, data),
        "ordered_logit": lambda: OrderedModel.from_formula("grade" + rhs, data, distr="logit"),
        "ordered_probit": lambda: OrderedModel.from_formula("code" + rhs, data, offset=data.years),
        "cox": lambda: smf.phreg("month" + rhs, data, status="status"),
        "cox_efron": lambda: smf.phreg("month" + rhs, data, status="status", ties="efron"),
        "cox_strata": lambda: smf.phreg(
            "time" + rhs, data, status="status", strata="sex", entry="entry", offset="years"
        ),
    }
    if name.startswith(("nb", "geometric", "ordered")):
        options = {"method": "bfgs", "gtol": 1e-7, "maxiter": 200} | options
    return models[name]().fit(**options, **({} if name == "ols" else {"disp": 0}))


def assert_rows_match_refits(name, data, focus, predict):
    table = uf.fic_table(fit_model(name, TERMS, data), focus, "x")
    assert len(table) == 4
    for _, row in table.iterrows():
        refitted = fit_model(name, [term for term in TERMS if row[term]], data)
        assert_allclose(row.estimate, np.mean(predict(refitted)), rtol=2e-5)


@pytest.mark.parametrize("name", ["nb2", "nb1", "geometric", "nbp", "probit"])
def test_mean_matches_refitted_submodels(data, name):
    assert_rows_match_refits(
        name, data, uf.ConditionalMean(data[:3]), lambda r: r.predict(data[:3])
    )


@pytest.mark.parametrize(
    ("name", "category"),
    [("multinomial", [2, 3.0]), ("ordered_logit", ["mid", "high"]), ("ordered_probit", [2, 3])],
)
def test_category_probability_matches_refitted_submodels(data, name, category):
    focus = uf.CategoryProbability(category, data[:3])
    assert_rows_match_refits(name, data, focus, lambda r: 1 - r.predict(data[:3])[0])


@pytest.mark.parametrize(("name", "stratum"), [("cox", None), ("cox_strata", "m")])
def test_survival_probability_matches_refitted_submodels(data, name, stratum):
    def predict_survival(result):
        # statsmodels gives the hazard before each event time, so take the first one after 1.5.
        times, hazard, _ = result.baseline_cumulative_hazard[-1]
        risks = np.exp(result.model.exog[:3] @ result.params)
        return np.exp(-hazard[times > 1.5][0] * risks)

    focus = uf.SurvivalProbability(1.5, data[:3], stratum=stratum)
    assert_rows_match_refits(name, data, focus, predict_survival)


def test_efron_coefficient_matches_refitted_submodels(data):
    def get_coefficient(result):
        return result.params[result.model.exog_names.index("x")]

    assert_rows_match_refits("cox_efron", data, X_COEFFICIENT, get_coefficient)


@pytest.mark.parametrize(
    ("name", "cov_type"),
    [
        *[(name, "nonrobust") for name in ["nb2", "nb1", "multinomial", "ordered_probit"]],
        *[(name, "nonrobust") for name in ["cox", "cox_efron", "cox_strata"]],
        *[(name, "HC1") for name in ["ols", "probit", "nb2", "multinomial", "ordered_logit"]],
        *[(name, "cluster") for name in ["ols", "logit", "poisson", "glm", "nb2", "ordered_logit"]],
    ],
)
def test_wide_standard_error_matches_statsmodels(data, name, cov_type):
    options = {"cov_kwds": {"groups": data.family}} if cov_type == "cluster" else {}
    result = fit_model(name, TERMS, data, cov_type=cov_type, **options)
    index = result.model.exog_names.index("x")
    focus = uf.Coefficient("x[2]" if name == "multinomial" else "x")
    expected = np.ravel(result.bse, order="F")[index]
    assert_allclose(uf.fic_table(result, focus, "x").se[3], expected, rtol=1e-4)


def test_robust_errors_match_the_linear_smoother(data):
    data = data.assign(y=data.y + 3 * data.u)
    result = fit_model("ols", TERMS, data, cov_type="HC0")
    X, point = result.model.exog, result.model.exog[0]
    narrow = np.isin(result.model.exog_names, ["Intercept", "x"])
    smoother = point[narrow] @ np.linalg.pinv(X[:, narrow])
    contrast = smoother - point @ np.linalg.pinv(X)
    row = uf.fic_table(result, uf.ConditionalMean(data[:1]), "x").loc[0]
    assert_allclose(row.se, np.linalg.norm(smoother * result.resid))
    squared_bias = (contrast @ data.y) ** 2 - np.sum((contrast * result.resid) ** 2)
    assert squared_bias > 0
    assert_allclose(row.bias_adj**2, squared_bias)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_clustered_survival_error_matches_the_infinitesimal_jackknife(data, ties):
    def compute_wide_row(frame, **options):
        model = sm.PHReg(frame.month, frame[["x", "u"]], status=frame.status, ties=ties)
        focus = uf.SurvivalProbability(4, {"x": 1.0, "u": -1.0})
        return uf.fic_table(model.fit(**options), focus, ["x", "u"]).iloc[0]

    # A frailty that acts only at x > 0 correlates the errors of the baseline and the coefficients.
    data = data.assign(family=data.family // 4)
    frailty = np.random.default_rng(1).standard_normal(10)[data.family] * (data.x > 0)
    data["month"] = np.ceil(6 * data.time * np.exp(frailty)).astype(int)
    copies = pd.concat([data.assign(copy_index=i) for i in range(10)], ignore_index=True)
    row = compute_wide_row(copies, groups=copies.family)
    # Removing one of a cluster's 10 copies changes the estimate by a tenth of its influence.
    subsets = [copies[(copies.family != g) | (copies.copy_index > 0)] for g in range(10)]
    influence = [10 * (row.estimate - compute_wide_row(subset).estimate) for subset in subsets]
    assert_allclose(row.se, np.linalg.norm(influence), rtol=0.03)


def test_clustered_cox_allows_censoring_before_the_first_event(data):
    result = fit_model("cox", TERMS, data, groups=data.family)
    expected = result.bse[result.model.exog_names.index("x")]
    extended = pd.concat([data, data[:1].assign(month=0.5, status=0)], ignore_index=True)
    result = fit_model("cox", TERMS, extended, groups=extended.family)
    assert_allclose(uf.fic_table(result, X_COEFFICIENT, "x").se[3], expected)


@pytest.mark.parametrize(
    ("name", "focus"),
    [
        ("cox", lambda points: uf.SurvivalProbability(3, points)),
        ("ordered_logit", lambda points: uf.CategoryProbability("high", points)),
        ("multinomial", lambda points: uf.CategoryProbability(1, points)),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_units_and_formula_engine_do_not_matter(data, monkeypatch, name, focus):
    expected = uf.fic_table(fit_model(name, TERMS, data), focus(data[:2])).sort_index()
    if hasattr(statsmodels.formula, "options"):
        monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    rescaled = data.assign(x=2000 + 10 * data.x, u=data.u / 1e4)
    actual = uf.fic_table(fit_model(name, TERMS, rescaled), focus(rescaled[:2]))
    actual = expected[["x", *TERMS]].merge(actual)[expected.columns]
    assert_allclose(actual, expected, atol=1e-5)


def test_null_value_matches_an_offset(data):
    table = uf.fic_table(fit_model("cox", ["u"], data), X_COEFFICIENT, "x", null={"u": -0.5})
    expected = smf.phreg("month ~ x", data, status="status", offset=-0.5 * data.u).fit().params[0]
    assert_allclose(table.estimate[0], expected)


@pytest.mark.parametrize("options", [{}, {"search": "stepwise"}, {"penalty": "l1", "lam": 0.5}])
def test_interactions_keep_their_main_effects(data, options):
    result = smf.ols("I(y + 3 * x * u) ~ x * u * sex", data).fit()
    table = uf.fic_table(result, uf.ConditionalMean(data), **options)
    assert table["x:u"].iloc[0] == 1
    for term in ["x:u", "x:sex", "u:sex", "x:u:sex"]:
        assert table.loc[table[term] == 1, term.split(":")].all(axis=None)
    unrestricted = uf.fic_table(result, uf.ConditionalMean(data), hierarchy=False, **options)
    assert (unrestricted["x:u"] > unrestricted["x"]).any()


def test_hierarchy_only_drops_rows(data):
    result, focus = fit_model("cox", ["u", "site", "x:site"], data), uf.Coefficient("u")
    table, unrestricted = (uf.fic_table(result, focus, "u", hierarchy=h) for h in [True, False])
    assert (len(table), len(unrestricted)) == (5, 8) and np.isclose(table.weight.sum(), 1)
    assert_allclose(table.iloc[:, :-1], unrestricted.loc[table.index].iloc[:, :-1], atol=1e-9)
    assert list(uf.fic_table(result, focus, "x:site").columns[:2]) == ["u", "estimate"]


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_interval_of_an_average_matches_the_wide_contrast(data, cov_type):
    result = fit_model("ols", TERMS, data, cov_type=cov_type, use_t=True)
    table = uf.fic_table(result, uf.ConditionalMean(data[:9]), "x")
    estimate, *limits = uf.smoothed_fic(table, confidence=0.9)
    assert type(uf.smoothed_fic(table)) is float and estimate == uf.smoothed_fic(table)
    assert_allclose(limits, result.t_test(result.model.exog[:9].mean(axis=0)).conf_int(0.1)[0])
    assert_allclose(uf.smoothed_fic(table.drop(3), confidence=0.9)[1:], limits)


def test_interval_of_a_probability_is_symmetric_on_the_logit_scale(data):
    result, point = fit_model("logit", TERMS, data), data[:1].assign(x=6.0)
    interval = uf.smoothed_fic(
        uf.fic_table(result, uf.ConditionalMean(point), "x"), confidence=0.95
    )
    assert_allclose(interval[1:], result.get_prediction(point).conf_int()[0], rtol=1e-6)


def test_interval_rejects_a_penalty_or_a_percentage(data):
    result = fit_model("ols", TERMS, data)
    for penalty, confidence, message in [("l2", 0.95, "`penalty`"), (None, 95, "between 0 and 1")]:
        with pytest.raises(uf.InputError, match=message):
            uf.smoothed_fic(
                uf.fic_table(result, X_COEFFICIENT, penalty=penalty), confidence=confidence
            )


POINT = {"x": 0.0}


@pytest.mark.parametrize(
    ("name", "fit_options", "options", "message"),
    [
        ("cox", {}, {"focus": uf.ConditionalMean(POINT)}, "Use SurvivalProbability"),
        ("cox", {}, {"focus": uf.SurvivalProbability(1e3, POINT)}, "end of follow-up"),
        ("cox", {}, {"focus": uf.SurvivalProbability(0, POINT)}, "first event"),
        ("cox", {}, {"focus": uf.FunctionFocus(lambda b, sigma: b.x / sigma)}, "sigma"),
        ("cox", {}, {"penalty": "l2"}, "not supported for PHReg"),
        ("cox_strata", {}, {"focus": uf.SurvivalProbability(1, POINT)}, "'f', 'm'"),
        ("ordered_logit", {}, {"focus": uf.ConditionalMean(POINT)}, "CategoryProbability"),
        ("ordered_logit", {}, {"focus": uf.CategoryProbability(2, POINT)}, "'low', 'mid'"),
        ("nb2", {}, {"focus": uf.SurvivalProbability(1, POINT)}, "needs a Cox model"),
        ("logit", {}, {"focus": uf.CategoryProbability(1, POINT)}, "needs OrderedModel"),
        ("ols", {"cov_type": "HC1"}, {"penalty": "l2"}, "HC1"),
        ("ols", {"cov_type": "HC1"}, {"focus": uf.Quantile(0.9, POINT)}, "no variance for sigma"),
    ],
)
def test_unsupported_combination_is_rejected(data, name, fit_options, options, message):
    with pytest.raises(uf.InputError, match=message):
        uf.fic_table(fit_model(name, [], data, **fit_options), **{"focus": X_COEFFICIENT} | options)


@pytest.mark.filterwarnings("ignore")
def test_unsupported_model_is_rejected_by_name(data):
    for model in [
        smf.gee("y ~ x", "family", data),
        smf.rlm("y ~ x", data),
        smf.quantreg("y ~ x", data),
    ]:
        with pytest.raises(uf.InputError, match=f"not support {type(model).__name__}"):
            uf.fic_table(model.fit(), X_COEFFICIENT)


@pytest.mark.filterwarnings("ignore")
def test_degenerate_fit_is_rejected(data):
    unused_level = data.assign(grade=data.grade.cat.add_categories("fatal"))
    no_events = data.assign(status=data.status * (data.site != "c"))
    for name, frame, options, message in [
        ("nb2", data.assign(events=np.round(2 * data.years)), {}, "Fit Poisson"),
        ("ordered_logit", unused_level, {"start_params": np.zeros(7), "maxiter": 5}, "fatal"),
        ("ordered_logit", data.assign(u=1.0 * (data.code == 3)), {}, "separates"),
        ("ordered_logit", data, {"cov_type": "HC0", "maxiter": 1}, "not converged"),
        ("cox", no_events, {}, "no events"),
        ("cox", data.assign(status=data.status + 1), {}, "`status`"),
        ("ordered_logit", data.assign(u=2 * data.x), {"maxiter": 5}, "collinear"),
    ]:
        with pytest.raises((uf.InputError, uf.ConvergenceError), match=message):
            uf.fic_table(fit_model(name, TERMS, frame, **options), X_COEFFICIENT)


@pytest.mark.parametrize(
    "name",
    ["ols_hc3", "logit_cluster", "negative_binomial", "multinomial", "ordinal", "cox_survival"],
)
def test_estimated_errors_and_coverage_match_a_simulation(name):
    benchmark = runpy.run_path(Path(__file__).parents[1] / "benchmarks/accuracy_fic_table.py")
    measured = benchmark["measure_scenario"](name, 50, seed=0)
    # With 50 replications, a log variance has a standard error of 0.2, and the coverage of 0.03.
    # The variance is evaluated at the wide fit, so it is compared for the submodels with x2, the
    # largest open term: the others' means are far enough away to change the focus's gradient.
    assert np.abs(np.log([*measured["MSE"], *measured["variance"][1::2]])).max() < 0.6
    assert measured["coverage"] >= 0.86
