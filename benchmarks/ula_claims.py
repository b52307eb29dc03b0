"""Reproduce the claims of "Convergence of the Unadjusted Langevin Algorithm for Discontinuous
Gradients", print them as tables, and draw docs/ula-claims.png."""

import runpy
import warnings

import matplotlib.pyplot as plt
import numpy as np
from problems import Lasso, diabetes
from tables import DOCS, header, row

import cusps
from cusps import terms
from cusps.report.study import draw_orders, label_steps


def example(name):
    return runpy.run_path(str(DOCS.parent / "examples" / f"{name}.py"))["target"]


def lasso():
    """Three columns of the diabetes data, scaled so that the steps compare with the others'."""
    X, y = diabetes()
    return Lasso(X[:, [0, 1, 5]] / len(y) ** 0.5, y, weight=1.0).target()


def interval(orders, name):
    if name not in orders.index:
        return "no surface"
    return "{:.2f} ({:.2f} to {:.2f})".format(*orders.loc[name])


def orders(panels):
    header("target", "proved", "p = 1", "p = 2", "p = 4", "time across a kink")
    targets = {
        "example 5.1": example("laplace_1d"),
        "two spheres": example("two_spheres"),
        "example 5.2": example("laplace_2d"),
        "lasso": lasso(),
    }
    for axes, (title, target) in zip(panels, targets.items(), strict=True):
        proved = cusps.guarantee(target)
        steps = min(0.9 * proved.step_limit, 0.1) / 2.0 ** np.arange(5)
        study = cusps.convergence_study(target, steps, p=[1, 2, 4], time=4, chains=512, seed=0)
        row(title, proved.order, *(interval(study.orders, n) for n in ("L1", "L2", "L4", "across")))
        draw_orders(axes, study.table, study.orders)
        axes.set_title(f"{title}: proved order {proved.order}")


def long_times(axes, target):
    short, long = (
        cusps.convergence_study(target, [0.2, 0.1], time=time, seed=0).curves["L2"]
        for time in (20, 1000)
    )
    header("step", "L2 error at times 5 to 15", "at times 750 to 1,000")
    for color, step in enumerate((0.2, 0.1)):
        row(step, f"{short[step].loc[5:15].mean():.4f}", f"{long[step].loc[750:].mean():.4f}")
        axes.semilogx(
            short[step].combine_first(long[step]), color=f"C{color}", label=f"step {step}"
        )
    axes.set(xlabel="time", ylabel="L2 error", ylim=0, title="example 5.1: no growth with time")
    axes.legend(fontsize="x-small")


def forgetting(axes, target):
    step, mu = 0.001, cusps.guarantee(target).contraction_rate
    options = {"sampler": cusps.ULA(step, bias=False), "draws": 6000, "warmup": 0, "seed": 0}
    near, far = (cusps.sample(target, init=x, **options).posterior["x"].values for x in (0, 1000))
    times, gap = step * np.arange(1, 6001), np.abs(near - far).mean((0, 2))
    header("mu", "measured rate, from a start 1,000 away")
    row(f"{mu:g}", f"{-np.polyfit(times[:3000], np.log(gap[:3000]), 1)[0]:.3f}")
    axes.semilogy(times, gap, label="two starts, one noise")
    axes.semilogy(times, 1000 * np.exp(-mu * times), "--", color="grey", label=r"$e^{-\mu t}$")
    axes.set(xlabel="time", ylabel="distance", title="example 5.1: the start is forgotten")
    axes.legend(fontsize="x-small")


def temperature(errors, crossings):
    target, steps = terms.L1() + terms.Quadratic(), 0.04 / 2.0 ** np.arange(5)
    header("beta", "L2 error at step 0.01", "its order", "time across the kink", "its order")
    for beta in 1, 10, 100, 1000:
        study = cusps.convergence_study(target, steps, time=3, inverse_temperature=beta, seed=0)
        cells = [
            (f"{study.table.loc[0.01, n]:.3f}", interval(study.orders, n)) for n in study.table
        ]
        row(beta, *cells[0], *cells[1])
        for axes, name in (errors, "L2"), (crossings, "across"):
            axes.loglog(study.table[name], "o-", label=rf"$\beta$ = {beta}")
    for axes, label in (errors, "L2 error"), (crossings, "share of time across the kink"):
        label_steps(axes, steps)
        axes.set(ylabel=label, title="$|x| + x^2/2$ as it cools")
        axes.legend(fontsize="x-small")


def main():
    warnings.simplefilter("ignore", cusps.CuspsWarning)
    figure, (top, bottom) = plt.subplots(2, 4, figsize=(16, 7.5), layout="constrained")
    orders(top)
    long_times(bottom[0], example("laplace_1d"))
    forgetting(bottom[1], example("laplace_1d"))
    temperature(*bottom[2:])
    figure.savefig(DOCS / "ula-claims.png", dpi=90)


if __name__ == "__main__":
    main()
