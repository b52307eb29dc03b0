"""deepinv's SK-ROCK or ULA on a problem of images.py, in deepinv's own environment.

It is one chain, with the papers' steps and 20 iterations for the proximal map.
"""

import sys
import time

import deepinv
import numpy as np
import torch
from scipy import ndimage

STAGES, DAMPING = 15, 0.05

job = dict(np.load(sys.argv[1]))
seen, noise, weight = np.isfinite(job["y"]), float(job["noise"]), float(job["weight"])
start = job["y"][tuple(ndimage.distance_transform_edt(~seen, None, False, True))]
x, mask = (torch.tensor(array, dtype=torch.float32)[None, None] for array in (start, seen))
y = mask * x
if seen.all():
    physics = deepinv.physics.BlurFFT(x.shape[1:], torch.full((1, 1, 5, 5), 1 / 25))
else:
    physics = deepinv.physics.Inpainting(x.shape[1:], mask[0])
denoiser = deepinv.models.TVDenoiser(tau=0.25, n_it_max=20)  # Its default step needs far more.
prior = deepinv.optim.ScorePrior(lambda x, sigma: denoiser(x, weight * sigma**2))
settings = {"alpha": 1.0, "sigma": noise, "step_size": noise**2 / 2}
if sys.argv[2] == "SK-ROCK":
    settings["step_size"] *= (STAGES - 0.5) ** 2 * (2 - 4 / 3 * DAMPING) - 1.5
    step = deepinv.sampling.SKRockIterator(settings | {"inner_iter": STAGES, "eta": DAMPING})
else:
    step = deepinv.sampling.ULAIterator(settings)
fidelity = deepinv.optim.L2(noise)

sums, began = np.zeros((3, *seen.shape)), time.perf_counter()
with torch.no_grad():
    while (spent := time.perf_counter() - began) < job["seconds"]:
        x = step({"x": x}, y, physics, fidelity, prior, 0)["x"]
        if spent > job["seconds"] / 10:
            sums += x[0].double().numpy() ** np.arange(3)[:, None, None]
np.savez(sys.argv[1], sd=np.sqrt(sums[2] / sums[0] - (sums[1] / sums[0]) ** 2))
