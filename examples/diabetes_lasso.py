"""The Bayesian lasso of the diabetes data (Efron, Hastie, Johnstone and Tibshirani, 2004)."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_diabetes

import cusps
from cusps import terms

NOISE_SD = 54

X, y = load_diabetes(return_X_y=True, as_frame=True)
X = (X - X.mean()) / X.std(ddof=0)
target = terms.Quadratic(X, offset=(y - y.mean()) / NOISE_SD) + terms.L1(weight=5.0)

if __name__ == "__main__":
    trace = cusps.sample(target, seed=0)
    draws = NOISE_SD * trace.posterior["x"].values.reshape(-1, X.shape[1])
    effects = pd.DataFrame(draws, columns=X.columns)
    print(effects.describe([0.025, 0.975]).T[["mean", "std", "2.5%", "97.5%"]].round(2))
    print(
        "{sampler}: converged={converged}, ESS {ess:.0f}, R-hat {r_hat:.3f}".format(**trace.attrs)
    )

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.violinplot(effects, showextrema=False, quantiles=[[0.025, 0.975]] * X.shape[1])
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.set_xticks(range(1, X.shape[1] + 1), X.columns)
    axes.set(title="Posterior and 95% intervals", ylabel="change in progression per sd")
    figure.savefig("diabetes_lasso.png", dpi=130)
    print("Saved diabetes_lasso.png")
