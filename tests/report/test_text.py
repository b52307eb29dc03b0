import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cusps
from cusps.report.text import as_text, rounded


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(1, 9.9), st.integers(-30, 30))
def test_a_figure_ends_at_the_second_digit_of_its_sd(ratio, digits, power):
    sd = digits * 10.0**power
    shown = rounded(pd.DataFrame({"mean": [ratio * sd], "sd": sd})).iloc[0]
    assert abs(float(shown["mean"]) - ratio * sd) <= 0.051 * sd
    assert len(shown["sd"].split("e")[0].replace(".", "").strip("0")) <= 2


def test_a_long_table_shows_its_clearest_terms():
    terms = pd.Index([f"x{i}" for i in range(500)], name="term")
    text = as_text(pd.DataFrame({"mean": np.where(terms == "x321", -9.0, 0.1), "sd": 1.0}, terms))
    assert text.splitlines()[2].split() == ["x321", "-9.0", "1.0"]
    assert "of 500" in text


def test_a_plot_of_a_run_that_did_not_converge_says_so():
    with pytest.warns(cusps.ConvergenceWarning):
        fit = cusps.lasso("y ~ x", {"x": [1, 2, 3, 5], "y": [1, 3, 2, 4]}, draws=5, seed=0)
    for _, figure in fit.figures():
        assert any("NOT converged" in text.get_text() for text in figure.texts)
