"""fic_table, the penalties and the baseline graphs."""

import warnings

import numpy as np
from cases.graphs import build_glasso_comparison
from harness import case, pick


def simulate_regression(n, q, seed):
    """A design with an intercept, one protected and `q` open covariates, and its mean."""
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(n), rng.standard_normal((n, q + 1)) + 0.5 * rng.standard_normal((n, 1))]
    return X, X @ (0.5 * (-0.7) ** np.arange(q + 2)), rng


def build_table_runners(model, X, y, q):
    from umax_fic import ConditionalMean, fic_table

    wide = model(y, X).fit()

    def run_package():
        table = fic_table(wide, ConditionalMean(X[0]), protected=["x1"])
        return f"mean estimate {table.estimate.mean():.8f}"

    def run_refits():
        included = np.c_[np.ones((2**q, 2)), np.arange(2**q)[:, None] >> np.arange(q) & 1] == 1
        estimates = [model(y, X[:, S]).fit().predict(X[:1, S])[0] for S in included]
        return f"mean estimate {np.mean(estimates):.8f}"

    return {"ours": run_package, "statsmodels refits": run_refits}


@case("fic_table, linear")
def time_linear_table(size, seed):
    import statsmodels.api as sm

    q = pick(size, 6, 12, 12)
    X, mean, rng = simulate_regression(pick(size, 120, 240, 2400), q, seed)
    return build_table_runners(sm.OLS, X, mean + rng.standard_normal(len(X)), q)


@case("fic_table, logistic")
def time_logistic_table(size, seed):
    import statsmodels.api as sm

    q = pick(size, 6, 12, 12)
    X, mean, rng = simulate_regression(pick(size, 120, 240, 2400), q, seed)
    y = 1.0 * (mean + rng.logistic(size=len(X)) > 0)
    return build_table_runners(lambda y, X: sm.GLM(y, X, family=sm.families.Binomial()), X, y, q)


@case("fic_table, stepwise with p > n, and its plot")
def time_stepwise_table(size, seed):
    import matplotlib.pyplot as plt
    import statsmodels.api as sm

    from umax_fic import ConditionalMean, fic_table
    from umax_fic.report.fic import fic_plot

    X, mean, rng = simulate_regression(pick(size, 30, 100, 240), pick(size, 40, 135, 895), seed)
    with warnings.catch_warnings(action="ignore"):  # that the design is rank-deficient
        wide = sm.OLS(mean + rng.standard_normal(len(X)), X).fit()

    def run_package():
        table = fic_table(wide, ConditionalMean(X[:20]), penalty="l2")
        plt.close(fic_plot(table).figure)
        return f"{len(table)} submodels"

    return {"ours": run_package}


def register_penalty_case(name):
    @case(f"penalised_fit, {name}")
    def time_penalised_fit(size, seed):
        from umax_fic.focused.penalties import penalised_fit

        X, mean, rng = simulate_regression(
            pick(size, 60, 240, 240), pick(size, 20, 135, 1350), seed
        )
        y, protected = mean + rng.standard_normal(len(X)), np.arange(X.shape[1]) < 2

        def run_package():
            fit = penalised_fit(X, y, name, protected)
            return f"error of the mean {np.std(X @ fit.coef - mean):.2f}"

        return {"ours": run_package}


def register_baseline_case(name):
    @case(f"baseline, {name}")
    def time_baseline_graph(size, seed):
        from umax_fic.brain.simulate_series import random_graph
        from umax_fic.graphs.baselines import build_baseline_graphs

        truth = random_graph(pick(size, 20, 68, 448), seed)
        train, test = truth.sample(240, seed), truth.sample(240, seed + 1)
        graph = build_baseline_graphs()[name]

        runners = build_glasso_comparison(train, test, include_glasso=name.endswith("(CV)"))
        return runners | {"ours": lambda: f"MSPE {graph.fit(train).mspe(test):.3f}"}


for penalty in ["l2", "l1", "adaptive", "bridge", "hard", "scad"]:
    register_penalty_case(penalty)
for baseline in [
    "graphical lasso (CV)",
    "graphical lasso (StARS)",
    "neighbourhood selection",
    "neighbourhood selection with lags",
    "TSCGM (BIC)",
]:
    register_baseline_case(baseline)
