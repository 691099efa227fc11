"""fic_table for mixed models, general likelihoods and several quantiles, on simulated data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.mixed_linear_model import MixedLMParams

import umax_fic as uf

pytestmark = pytest.mark.filterwarnings("ignore")
TERMS = ["site", "u"]
POINT = pd.DataFrame({"x": [1.0], "u": [-0.5], "site": ["b"]})


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 150
    frame = pd.DataFrame(rng.standard_normal((n, 2)), columns=["x", "u"])
    frame["family"], frame["site"] = np.arange(n) // 10, rng.choice(list("abc"), n)
    frame["sibling"] = rng.integers(2 + frame.family % 2)
    eta = 0.5 * frame.x - 0.3 * frame.u + 0.4 * (frame.site == "b")
    intercepts, slopes = rng.standard_normal((2, 15))[:, frame.family]
    siblings = rng.standard_normal((15, 3))[frame.family, frame.sibling]
    return frame.assign(
        y=eta + intercepts + slopes * frame.x + siblings + rng.standard_normal(n),
        ill=rng.binomial(1, expit(eta)),
        events=rng.poisson(2 * np.exp(eta)) * rng.binomial(1, 0.7, n),
        share=rng.beta(8 * expit(eta), 8 * expit(-eta)),
        skewed=eta + stats.skewnorm.rvs(3, size=n, random_state=rng),
    )


class CustomLogit(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return -np.logaddexp(0, (1 - 2 * self.endog) * (self.exog @ params))

    def predict(self, params, exog):
        return expit(exog @ params)


class SkewNormalModel(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.skewnorm.logpdf(self.endog, params[-1], self.exog @ params[:-2], params[-2])


def fit_count_model(model_class, formula, data, **options):
    model = model_class.from_formula(formula, data, **options)
    return model.fit(method="bfgs", gtol=1e-8, maxiter=300, disp=0)


def fit_mixed_model(formula, data, fit_options=None, **options):
    return smf.mixedlm(formula, data, groups="family", **options).fit(**fit_options or {})


UNCORRELATED = {"free": MixedLMParams.from_components(np.ones(5), np.eye(2))}
FITS = {
    "zero_inflated": lambda f, d: fit_count_model(sm.ZeroInflatedPoisson, "events" + f, d),
    "hurdle": lambda f, d: fit_count_model(HurdleCountModel, "events" + f, d),
    "truncated": lambda f, d: fit_count_model(TruncatedLFPoisson, "events" + f, d[d.events > 0]),
    "generalised": lambda f, d: fit_count_model(sm.GeneralizedPoisson, "events" + f, d),
    "beta": lambda f, d: fit_count_model(BetaModel, "share" + f, d),
    "mixed_reml": lambda f, d: fit_mixed_model("y" + f, d),
    "mixed_ml": lambda f, d: fit_mixed_model("y" + f, d, {"reml": False}, re_formula="~x"),
    "mixed_components": lambda f, d: fit_mixed_model(
        "y" + f, d, re_formula="1", vc_formula={"sibling": "0 + C(sibling)"}
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_each_row_matches_a_refitted_submodel(data, name):
    def fit_terms(terms):
        return FITS[name](" ~ " + " + ".join(["x", *terms]), data)

    table = uf.fic_table(fit_terms(TERMS), uf.ConditionalMean(POINT), "x")
    assert len(table) == 4
    for _, row in table.iterrows():
        refitted = fit_terms([term for term in TERMS if row[term]])
        assert_allclose(row.estimate, np.asarray(refitted.predict(POINT))[0], rtol=2e-4)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_custom_logit_gives_the_table_of_logit(data, cov_type):
    formula, focus = "ill ~ x + site + u", uf.ConditionalMean(POINT)
    logit = smf.logit(formula, data).fit(disp=0, cov_type=cov_type)
    custom = CustomLogit.from_formula(formula, data).fit(logit.params, disp=0, cov_type=cov_type)
    expected = uf.fic_table(logit, focus, "x")
    assert_allclose(uf.fic_table(custom, focus, "x"), expected, rtol=1e-3, atol=1e-5)


def test_unconverged_fit_with_badly_scaled_covariates(data):
    frame, focus = data.assign(u=1e6 * data.u + 1e8), uf.Coefficient("x")
    custom = CustomLogit.from_formula("ill ~ x + u", frame).fit(np.zeros(3), maxiter=3, disp=0)
    expected = uf.fic_table(smf.logit("ill ~ x + u", data).fit(disp=0), focus, "x")
    assert_allclose(uf.fic_table(custom, focus, "x"), expected, rtol=1e-3, atol=1e-5)


def test_null_value_opens_a_shape_parameter(data):
    model = SkewNormalModel(data.skewed, sm.add_constant(data.x), extra_params_names=["sd", "skew"])
    result = model.fit([0, 0.5, 1, 2], disp=0)
    table = uf.fic_table(result, uf.Coefficient("x"), "x", null={"skew": 0}).set_index("skew")
    assert_allclose(table.estimate[0], smf.ols("skewed ~ x", data).fit().params["x"], rtol=1e-4)
    assert_allclose(table.estimate[1], result.params[1], rtol=1e-2)
    with pytest.raises(uf.InputError, match="FunctionFocus"):
        uf.fic_table(result, uf.ConditionalMean(POINT))


@pytest.mark.parametrize(
    "fit_columns",
    [
        lambda d, names: ConditionalLogit(d.ill, d[names], groups=d.family).fit(method="newton"),
        lambda d, names: sm.tsa.SARIMAX(d.y, d[names], trend="c").fit(disp=0, pgtol=1e-9),
        lambda d, names: sm.tsa.AutoReg(d.y, 1, exog=d[names]).fit(),
    ],
    ids=["conditional_logit", "sarimax", "autoregression"],
)
def test_models_without_a_formula(data, fit_columns):
    table = uf.fic_table(fit_columns(data, ["x", "u"]), uf.Coefficient("x"), "x").sort_index()
    narrow = table[table.u == 0].iloc[-1]
    assert_allclose(narrow.estimate, fit_columns(data, ["x"]).params["x"], rtol=1e-3)


def test_degrees_of_freedom_may_diverge_in_a_submodel():
    rng = np.random.default_rng(0)
    X = sm.add_constant(np.column_stack([rng.standard_normal(300), rng.uniform(-1, 1, 300)]))
    y = X @ [0, 1, 10] + rng.standard_t(3, 300)  # without x2, the tails are lighter than normal
    result = TLinearModel(y, X).fit(method="bfgs", disp=0)
    table = uf.fic_table(result, uf.Coefficient("x1"), "x1")
    assert_allclose(table.estimate[0], sm.OLS(y, X[:, :2]).fit().params[1], rtol=1e-3)


def test_separation_in_a_custom_model_is_an_error(data):
    model = CustomLogit.from_formula("ill ~ x + u", data.assign(u=data.ill * (data.x > 0)))
    with pytest.raises(uf.ConvergenceError, match="separates"):
        uf.fic_table(model.fit(disp=0), uf.Coefficient("x"), "x")


def test_mixed_model_errors_are_those_of_generalised_least_squares(data):
    result = fit_mixed_model("y ~ x + site + u", data)
    is_same_family = data.family.to_numpy()[:, None] == data.family.to_numpy()
    covariance = result.scale * np.eye(len(data)) + result.cov_re.iloc[0, 0] * is_same_family
    table = uf.fic_table(result, uf.Coefficient("x"), "x").sort_index()
    fits = [
        sm.GLS(data.y.to_numpy(), result.model.exog[:, columns], covariance).fit()
        for columns in ([0, 3], [0, 1, 2, 3], [0, 3, 4], [0, 1, 2, 3, 4])
    ]
    slopes = [list(fit.model.exog[0]).index(data.x[0]) for fit in fits]
    estimates = np.array([fit.params[j] for fit, j in zip(fits, slopes, strict=True)])
    errors = [fit.normalized_cov_params[j, j] ** 0.5 for fit, j in zip(fits, slopes, strict=True)]
    assert_allclose(table.se, errors, rtol=1e-3)
    assert_allclose(table.bias, estimates - estimates[-1], atol=1e-5)


def test_variance_of_zero_becomes_positive_in_a_submodel(data):
    noise = np.random.default_rng(1).standard_normal(len(data))
    noise -= pd.Series(noise).groupby(data.family).transform("mean")
    frame = data.assign(u=data.family / 5, y=data.family / 5 + noise)
    variance = uf.FunctionFocus(lambda b, sigma: b["family Var"] * b["scale"])
    table = uf.fic_table(fit_mixed_model("y ~ u", frame), variance).set_index("u")
    assert table.estimate[1] < 1e-6
    assert_allclose(table.estimate[0], fit_mixed_model("y ~ 1", frame).cov_re.iloc[0, 0], rtol=1e-3)


def test_residual_variance_has_the_error_of_a_balanced_anova(data):
    result = fit_mixed_model("y ~ 1", data)
    table = uf.fic_table(result, uf.Coefficient("scale"))
    assert_allclose(table.se, result.scale * np.sqrt(2 / (150 - 15)), rtol=1e-3)


def test_uncorrelated_random_effects_stay_uncorrelated(data):
    result = fit_mixed_model("y ~ x + site + u", data, UNCORRELATED, re_formula="~x")
    table = uf.fic_table(result, uf.Coefficient("x"), "x")
    assert_allclose(table.estimate[3], result.params["x"], rtol=1e-4)
    assert not uf.fic_table(result, uf.Coefficient("family x x Cov")).estimate.any()


def test_several_quantiles_equal_separate_tables(data):
    result, points = smf.ols("y ~ x + site + u", data).fit(), data[:3]
    table = uf.fic_table(result, uf.Quantile([0.25, 0.9], points, [1, 2, 3]), "x").sort_index()
    separate = {
        level: uf.fic_table(result, uf.Quantile(level, points, [1, 2, 3]), "x").sort_index()
        for level in (0.25, 0.9)
    }
    for level, expected in separate.items():
        assert_allclose(
            table[[f"estimate_{level}", f"rmse_{level}"]], expected[["estimate", "rmse"]]
        )
    assert_allclose(table.rmse**2, (separate[0.25].rmse ** 2 + separate[0.9].rmse ** 2) / 2)
    narrow = smf.ols("y ~ x", data).fit()
    mean = np.average(narrow.predict(points), weights=[1, 2, 3])
    assert_allclose(table["estimate_0.9"][0], stats.norm.ppf(0.9, mean, (narrow.ssr / 150) ** 0.5))
    assert "narrow" in uf.fic_plot(table).get_legend_handles_labels()[1]


@pytest.mark.parametrize("level", [[], [0.5, 1.0], [0.5, 0.5], float("nan")])
def test_invalid_quantile_levels(level):
    with pytest.raises(uf.InputError, match="`level="):
        uf.Quantile(level, POINT)
