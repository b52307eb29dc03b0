"""Seasons as columns of sines and cosines; and the search for one that was not named."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from cusps import checks
from cusps.models.trend.places import Places

_MOST_HARMONICS, _MOST_DRIFTING, _MOST_SEASONS = 12, 72, 4
_STANDS_OUT, _STRONG = 40.0, 0.6  # times the spectrum nearby; and the amplitude
_CALENDAR = 365.25, 52.18


def checked_periods(period: object, places: Places) -> list[float]:
    given = [] if period is None else checks.finite_array("period", period).ravel().tolist()
    span, unit = (
        places.span / places.step,
        f"steps of {places.step:.4g}" if places.regular else "units of x",
    )
    if len(periods := sorted(set(given))) > _MOST_SEASONS:
        raise ValueError(f"there can be {_MOST_SEASONS} periods at most")
    for own in periods:
        if not 2 * places.regular <= own <= span + 1 or own <= 0:
            least = "at least 2" if places.regular else "positive"
            raise ValueError(
                f"period={own:g} does not fit: it counts {unit}, and must be {least} and within "
                f"the series' length of {span + 1:.6g}"
            )
    return periods


class Season:
    """Its harmonics, and then those again for each stretch of the series over which they may drift.

    `sds` are their prior's proportions, and `drifting` marks the second kind. The `first`
    harmonic is taken to be there, however small the others are.
    """

    def __init__(self, period: float, shorter: Sequence[float], places: Places) -> None:
        self.name, self.places = f"season {period:g}", places
        finest = period / 2 if places.regular else period / places.spacing / 2
        harmonics = np.arange(1, min(max(int(finest), 1), _MOST_HARMONICS) + 1)
        for other in shorter:  # That season has these already.
            harmonics = harmonics[np.abs((harmonics * other / period + 0.5) % 1 - 0.5) > 1e-9]
        sines = harmonics[~(places.regular & (2 * harmonics == period))]
        self._rates = 2 * math.pi / period * np.append(harmonics, sines)
        self._phases = np.repeat([0, math.pi / 2], [len(harmonics), len(sines)])
        self._span = places.span / places.step
        self._stretches = min(int(self._span / period / 2), _MOST_DRIFTING // len(self._rates))
        self.steady = np.append(harmonics, sines) ** -0.75
        drift = np.tile(self.steady, self._stretches) / math.sqrt(max(self._stretches, 1))
        self.sds = np.append(self.steady, drift)
        self.first = np.pad(np.append(harmonics, sines) == 1, (0, len(drift)))
        self.drifting = np.arange(len(self.sds)) >= len(self.steady)

    def columns(self, numbers: np.ndarray) -> np.ndarray:
        steps = self.places.steps(numbers)[:, None]
        waves = np.cos(steps * self._rates - self._phases)
        ramps = (
            np.clip(steps / self._span * self._stretches - np.arange(self._stretches), 0, 1) - 0.5
        )
        return np.hstack([waves, *(waves * ramp[:, None] for ramp in ramps.T)])


def seasons_of(periods: Sequence[float], places: Places) -> list[Season]:
    return [Season(period, periods[:i], places) for i, period in enumerate(periods)]


def hidden_period(left: np.ndarray, places: Places) -> float | None:
    """That of a strong peak in the spectrum of these rows. They are in sds, and NaN is a gap."""
    seen, steps = ~np.isnan(left), places.steps(places.numbers)[places.point]
    if not places.regular or seen.sum() < 24 or steps[-1] > 4 * seen.sum():
        return None
    rises = np.diff(np.interp(np.arange(round(steps[-1]) + 1), steps[seen], left[seen]))
    rises = np.clip(
        rises - np.median(rises), *(5 * np.quantile(np.abs(rises), 0.9) * np.array([-1, 1]))
    )
    fine = 8  # frequencies for each that the series can tell apart
    power = np.abs(np.fft.rfft(rises * np.hanning(len(rises)), fine * len(rises))) ** 2
    nearby = scipy.ndimage.median_filter(power[::fine], 25, mode="mirror").repeat(fine)[
        : len(power)
    ]
    peaks = scipy.signal.find_peaks(np.append(power, 0), _STANDS_OUT * np.append(nearby, 0))[0]
    peaks = peaks[peaks >= 3 * fine]
    # A wave of amplitude a gives rises of 2 a sin(pi f), of which the window keeps a quarter.
    amplitudes = 2 * np.sqrt(power[peaks]) / len(rises) / np.sin(np.pi * peaks / fine / len(rises))
    if not len(strong := peaks[amplitudes > _STRONG]):
        return None
    # The clearest may be a harmonic of another.
    ratios = strong[np.argmax(power[strong] / nearby[strong])] / peaks
    whole = np.abs(ratios - ratios.round()) * peaks < fine * ratios / 2
    peak = peaks[whole & (ratios < 6.5)][0]
    period = fine * len(rises) / peak
    known = [own for own in (*_CALENDAR, round(period)) if abs(period / own - 1) < fine / peak / 4]
    return float(known[0] if known else round(period, 1))
