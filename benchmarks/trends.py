"""The trend filter's errors beside its peers', on made-up series and in forecasts of real ones."""

import logging
import time
import warnings

import numpy as np
import pandas as pd
from scipy import linalg, stats
from statsmodels.api import datasets
from statsmodels.datasets import danish_data, elec_equip, interest_inflation
from statsmodels.tsa.statespace.structural import UnobservedComponents
from tables import header, row

import cusps
from cusps.models.trend.places import differences

T = np.linspace(0, 1, 200)
SIGNALS = {
    "steps": 3.0 * (T > 0.3) - 4 * (T > 0.55) + 2 * (T > 0.8),
    "kinks": 14 * np.abs(T - 0.35) - 25 * np.maximum(T - 0.7, 0),
    "bumps": 6 * np.exp(-(((T - 0.3) / 0.03) ** 2)) + 4 * np.exp(-(((T - 0.7) / 0.06) ** 2)),
    "smooth": 2 * np.sin(9 * T) + 3 * T**2,
    "no change": 2 * T,
}


def trend_filtered(y, used, penalty):
    """The mode for each column, by ADMM."""
    D, rho = differences(np.arange(len(y)), 1), penalty
    matrix = linalg.cho_factor(np.diag(1.0 * used) + rho * (D.T @ D).toarray())
    z = u = np.zeros((D.shape[0], y.shape[1]))
    for _ in range(600):
        x = linalg.cho_solve(matrix, used[:, None] * y + rho * D.T @ (z - u))
        moved = D @ x + u
        u = np.clip(moved, -penalty / rho, penalty / rho)
        z = moved - u
    return x


def cross_validated(y):
    penalties, folds = np.geomspace(0.3, 3000, 13), np.arange(len(y)) % 5 == np.arange(5)[:, None]
    errors = [
        sum(((trend_filtered(y, ~f, p) - y)[f] ** 2).sum(0) for f in folds) for p in penalties
    ]
    fits = np.array([trend_filtered(y, np.ones(len(y), bool), p) for p in penalties])
    return fits[np.argmin(errors, 0), :, np.arange(y.shape[1])].T


def made_up(copies=16):
    header("signal", "wild points", "error", "Laplace", "cross-validated", "coverage", "changes")
    random = np.random.default_rng(1)
    for name, truth in SIGNALS.items():
        for wild in 0, 4:
            y = truth[:, None] + random.normal(size=(len(T), copies))
            for column in y.T:
                column[random.choice(len(T), wild)] += random.choice(
                    [-1, 1], wild
                ) * random.uniform(8, 30, wild)
            options = {"seed": 0, "draws": 400}
            fit = cusps.trend_filter(y, **options)
            band, wanted = fit.summary(), np.tile(truth, copies)
            laplace = cusps.trend_filter(y, sampler=cusps.Gibbs(), **options).predict()["mean"]
            means = band["mean"], laplace, cross_validated(y).T.ravel()
            errors = (f"{np.sqrt(np.mean((mean - wanted) ** 2)):.3f}" for mean in means)
            covered = ((band.lower < wanted) & (wanted < band.upper)).mean()
            row(name, wild, *errors, f"{covered:.1%}", f"{len(fit.changes()) / copies:.2f}")


def real_series():
    """Each with its period, if it has one, and its spacing in pandas' words."""
    macro = datasets.macrodata.load_pandas().data
    co2 = datasets.co2.load_pandas().data.co2.resample("MS").mean().interpolate()
    yield "CO2", co2[-300:], 12, "MS"
    yield "sea temperature", datasets.elnino.load_pandas().data.iloc[-20:, 1:].stack(), 12, "MS"
    yield "electrical equipment", elec_equip.load().data.iloc[:, 0], 12, "MS"
    yield "German inflation", interest_inflation.load_pandas().data.Dp, 4, "QS"
    yield "Nile", datasets.nile.load_pandas().data.volume, None, "YS"
    yield "Danish money", danish_data.load_pandas().data.lrm, None, "QS"
    for name in "realgdp", "realinv", "cpi", "m1":
        yield f"log {name}", np.log(macro[name]), None, "QS"
    for name in "unemp", "tbilrate":
        yield name, macro[name], None, "QS"


def own_forecast(y, ahead, period, spacing):
    fit = cusps.trend_filter(y, period=period, seed=0, draws=500)
    return fit.predict(fit.ahead(ahead), observation=True).to_numpy().T


def structural(y, ahead, period, spacing):
    found = UnobservedComponents(y, "lltrend", seasonal=period).fit(disp=False).get_forecast(ahead)
    return found.predicted_mean, *found.conf_int().T


def prophet(y, ahead, period, spacing):
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    dates = pd.date_range("1900", periods=len(y) + ahead, freq=spacing)
    seasons = {"weekly_seasonality": False, "daily_seasonality": False}
    model = Prophet(interval_width=0.95, yearly_seasonality=bool(period), **seasons)
    model.fit(pd.DataFrame({"ds": dates[: len(y)], "y": y}))
    found = model.predict(pd.DataFrame({"ds": dates[len(y) :]}))
    return found[["yhat", "yhat_lower", "yhat_upper"]].to_numpy().T


def forecasts():
    """From three origins, each with as long a history."""
    methods = {"cusps": own_forecast, "structural": structural, "Prophet": prophet}
    header("series", *(f"{name}: error, coverage" for name in methods))
    found = []
    for name, series, period, spacing in real_series():
        y, ahead, each = series.to_numpy(float), 12 if period == 12 else 8, []
        for method in methods.values():
            spans = [y[ahead * k : len(y) - ahead * (2 - k)] for k in range(3)]
            mean, lower, upper = np.hstack(
                [method(s[:-ahead], ahead, period, spacing) for s in spans]
            )
            new = np.hstack([span[-ahead:] for span in spans])
            each.append(
                (np.sqrt(np.mean((mean - new) ** 2)), np.mean((lower < new) & (new < upper)))
            )
        found.append(each)
        row(name, *(f"{error:.3g}, {share:.0%}" for error, share in each))
    errors, shares = np.transpose(found)
    ratios = stats.gmean(errors / errors[0], axis=1)
    row(
        "relative to cusps; mean",
        *(f"{r:.2f}, {s:.0%}" for r, s in zip(ratios, shares.mean(1), strict=True)),
    )


def growth():
    header("points", "ns a point, chain and sweep")
    for length in 10**3, 10**4, 10**5:
        y, seconds = np.random.default_rng(0).normal(size=length).cumsum(), []
        for sweeps in 0, 0, 3 * 10**6 // length:
            began = time.perf_counter()
            cusps.trend_filter(y, draws=1, warmup=sweeps, seed=0)
            seconds.append(time.perf_counter() - began)
        row(f"{length:,}", f"{(seconds[2] - seconds[1]) / 24e6 * 1e9:.0f}")


def main():
    warnings.simplefilter("ignore")
    made_up()
    forecasts()
    growth()
