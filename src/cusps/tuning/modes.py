"""The search for the modes of a target that may not be log-concave, and for heavy tails."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from cusps.accuracy.r_hat import split_r_hat
from cusps.chains.buffer import Draws
from cusps.chains.chains import Chains
from cusps.chains.compiler import OnDevices, compiled
from cusps.chains.context import Context
from cusps.geometry.descent import descend
from cusps.geometry.energy import Energy
from cusps.geometry.frame import Frame
from cusps.geometry.suggestion import suggested_frame
from cusps.geometry.warps import Sinh
from cusps.posterior import Posterior
from cusps.samplers.base import Kernel
from cusps.samplers.hopping import Hopping, Mixture
from cusps.terms.capabilities import Convex, Smoothable
from cusps.tuning.base import UNREACHED_MASS, Findings, Review, Warmup
from cusps.tuning.learned_frame import hopeless
from cusps.tuning.start import SPREAD, rough_centre, start_at, start_spread
from cusps.types import numbers_in

_MOST_MODES = 8  # to hop between
_LARGEST = 200  # coordinates; beyond, a fit of each mode would cost more than the run
_CHEAP, _MOST_FITS = 20_000, 24  # numbers in the energy
_WIDEST = 10.0  # times as far out as chains start
_LIGHT = 5.5  # the power from which chains reach enough of a tail as it is
_NARROW = 0.1  # A mode so much narrower than the chains' frame is one that they step over.


@dataclass(frozen=True)
class Mode:
    fit: Frame
    log_mass: float


def worth_searching(warmup: Warmup, fitted: bool) -> bool:
    """Convex terms have one mode, unless an unknown weight can choose between them."""
    posterior = warmup.posterior
    if posterior.region or posterior.own_starts is not None or warmup.iterations == 0:
        return False
    doubtful = posterior.lacking(Convex) or (posterior.hyper and not fitted)
    return posterior.size <= _LARGEST and bool(doubtful)


def in_conflict(posterior: Posterior, fit: Frame) -> bool:
    """Whether the fit lies far out in a model's prior. An unknown scale could then put the blame
    on the data instead, in another mode."""
    if not (posterior.model and posterior.hyper):
        return False
    x = fit.centre[: posterior.x_size]
    for term, powers in zip(posterior.having(Smoothable), posterior.hyper.powers, strict=True):
        r = term.operator.matrix(x.size) @ x - term.offset
        if not powers.any() and term.weight @ term.smoothed(r, 0 * r + 1e-50)[0] > 10 + 2 * r.size:
            return True
    return False


def _shares(modes: list[Mode]) -> np.ndarray:
    return scipy.special.softmax([mode.log_mass for mode in modes])


def _that_matter(modes: list[Mode]) -> list[Mode]:
    """The heaviest first."""
    kept = [
        mode for mode, share in zip(modes, _shares(modes), strict=True) if share > UNREACHED_MASS
    ]
    return sorted(kept, key=lambda mode: -mode.log_mass)


class Search:
    """Making one begins its compile, which then runs beside that of the chains."""

    def __init__(self, warmup: Warmup) -> None:
        posterior, self._clock = warmup.posterior, warmup.context.clock
        self._random, self._centre = warmup.context.random.spawn(1)[0], rough_centre(posterior)
        self._energy = posterior.energy(Frame.shifted(np.zeros(posterior.size)))
        cheap = numbers_in(self._energy) < _CHEAP
        # A function outside JAX may be slow, and may fail far from where it was started.
        self._roams = not any(part.on_host for part in posterior.parts)
        self._lanes = 256 if cheap and self._roams and posterior.size <= 20 else 32
        self._warmup, self._modes = warmup, list[Mode]()
        self._several = False  # whether descents end in more than one place
        self._placed = OnDevices(self._energy).on()
        self._call = compiled(
            Kernel.read, (), self._placed, np.zeros((posterior.size, self._lanes))
        )

    @property
    def hops(self) -> bool:
        return 1 < len(self._modes) <= _MOST_MODES

    def explore(
        self, chains: Chains, energy: Callable[[Frame], Energy], learn: Callable[..., str | None]
    ) -> str | None:
        """Find the modes, and `learn` the chains' frame unless they are to hop. Returns a fault."""
        modes = self._modes = _that_matter(found) if (found := self._descend()) else []
        if self.hops:
            return None
        if len(modes) > 1:  # Chains that cannot pass between them will show it.
            self._start_in_each(chains)
            return learn() and self._too_many()
        # Where other modes hold no mass, a chain that fell into one would stay there.
        only = modes[0].fit if modes and self._several else None
        start_spread(chains, self._warmup.posterior, only)
        if fault := learn(one_mode=bool(modes)):
            return fault
        self._modes = max(modes, self._beside(chains.frame, modes), key=len)
        if self.hops or not (warped := self._warped(chains)):
            return None
        chains.reframe(energy(warped), warped.to_z(chains.frame.to_x(chains.position)))
        return learn()

    def hopping_chains(self, iterations: int) -> Chains:
        mixture = Mixture([mode.fit for mode in self._modes], _shares(self._modes))
        chains = self._warmup.make_chains(Hopping(mixture), self._energy)
        self._start_in_each(chains)
        chains.iterations = iterations
        return chains

    def before(self, review: Review) -> Review:
        """That review, after what there is to say of the modes."""

        def both(draws: Draws, context: Context | None) -> Findings:
            x, many = draws["position"], len(self._modes) > _MOST_MODES
            apart = many and x.shape[1] >= 8 and split_r_hat(x).max() > 1.1
            own = Findings({"modes": len(self._modes)}, self._too_many() if apart else None)
            return own + review(draws, context)

        return both

    def _start_in_each(self, chains: Chains) -> None:
        centres = [mode.fit.centre for mode in self._modes]
        start_at(chains, np.resize(centres, (chains.count, len(self._centre))))

    def _too_many(self) -> str:
        places = (np.array2string(m.fit.centre, precision=2, threshold=6) for m in self._modes[:3])
        return (
            f"the target has {len(self._modes)} or more modes that matter, and chains hop between "
            f"{_MOST_MODES} at most. On the sampler's own scale the heaviest are at "
            f"{', '.join(places)}. If they are relabellings of one, order the parameters"
        )

    def _descend(self) -> list[Mode]:
        """Those at which some descent ends, and that have a Gaussian fit."""
        shape, roaming = (self._lanes, len(self._centre)), np.arange(self._lanes) % 4 == 3
        widths = SPREAD * _WIDEST ** (self._roams * roaming * self._random.random(self._lanes))
        starts = self._centre + widths[:, None] * self._random.uniform(-1, 1, shape)
        ends, found = descend(self._evaluate, starts, self._clock.allows), list[Mode]()
        left = ends.value < ends.value[:1].sum() + hopeless(shape[1])
        for _ in range(_MOST_FITS):
            if not (left.any() and self._clock.allows()):
                break
            first = int(left.argmax())
            if not (fit := self._fit(ends.x[first], ends.scale[first])):
                break
            near = (fit.to_z(ends.x) ** 2).sum(1) < 9 + shape[1]
            self._several |= not found and not near.all()
            left &= ~near
            found += [mode] if (mode := self._weighed(fit)).log_mass > -math.inf else []
        return found

    def _weighed(self, fit: Frame) -> Mode:
        """By importance sampling."""
        z, value, _ = self._around(fit)
        logs = np.nan_to_num((z**2).sum(1) / 2 - value, nan=-np.inf, neginf=-np.inf)
        volume = np.linalg.slogdet(fit.factor)[1]
        return Mode(fit, float(scipy.special.logsumexp(logs) - math.log(len(z)) + volume))

    def _beside(self, frame: Frame, modes: list[Mode]) -> list[Mode]:
        """The chains' own frame with the one mode, if that is a spike in it which holds mass."""
        frame = Frame(frame.centre, frame.stretch(np.eye(len(frame.centre))).T)
        if (
            not modes
            or np.linalg.svdvals(np.linalg.solve(frame.factor, modes[0].fit.factor))[-1] > _NARROW
        ):
            return []
        return _that_matter([self._weighed(frame), modes[0]])

    def _warped(self, chains: Chains) -> Frame | None:
        """A frame that draws in any coordinates whose density falls off as a low power."""
        if not self._roams:
            return None
        x, size = chains.frame.to_x(chains.position), len(self._centre)
        gradient = self._at(np.resize(x, (self._lanes, size)))[1][: len(x)]
        centre, scale = np.median(x, 0), 1 / (np.sqrt(np.mean(gradient**2, 0)) + 1e-100)
        far = centre + scale * np.array([[30.0], [-30], [300], [-300]])
        probes = np.where(np.eye(size, dtype=bool), far[:, None], x[0]).reshape(-1, size)
        with np.errstate(invalid="ignore"):
            powers = np.diff(self._at(probes)[0].reshape(2, 2, size), axis=0)[0] / math.log(10)
        if not (heavy := ((powers > 1) & (powers < _LIGHT)).any(0)).any():
            return None
        scale = np.where(heavy, scale, chains.frame.sd)
        factor = np.diag(scale) if chains.frame.dense else scale
        return Frame(centre, factor, Sinh(centre, scale, heavy))

    def _fit(self, x: np.ndarray, scale: float) -> Frame | None:
        """From the gradients at points that grow or shrink to the mode's own size."""
        fit = Frame(x, np.eye(len(x)) * max(scale / 3, 1e-9 * np.abs(x).max(), 1e-100))
        for _ in range(25):
            z, _, gradient = self._around(fit)
            if (finite := np.isfinite(gradient).all(1)).mean() < 0.4:
                return None
            inner, change = suggested_frame(z[finite], fit.pull(gradient[finite]), dense=True)
            if not inner.dense:  # It is on a plateau.
                return None
            fit = Frame(x, fit.factor @ inner.factor)
            if change < 1.5:
                return fit
        return None

    def _around(self, fit: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draws z of a fit in opposite pairs, with the energy and its gradient in x."""
        size = len(fit.centre)
        z = self._random.normal(size=(max(3 * size + 16, self._lanes // 2), size))
        z = np.vstack([z, -z])
        return z, *self._at(fit.to_x(z))

    def _at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For any number of points."""
        padded = np.resize(x, (math.ceil(len(x) / self._lanes), self._lanes, x.shape[1]))
        value, gradient = map(np.concatenate, zip(*map(self._evaluate, padded), strict=True))
        return value[: len(x)], gradient[: len(x)]

    def _evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._call(self._placed, np.ascontiguousarray(x.T))
        return np.asarray(value, float), np.asarray(gradient, float).T
