"""CUQIpy's MYULA on a problem of images.py, in CUQIpy's own environment. It is one chain."""

import sys
import time

import cuqi
import numpy as np
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

job = dict(np.load(sys.argv[1]))
seen, variance = np.isfinite(job["y"]), float(job["noise"]) ** 2
y = np.where(seen, job["y"], 0)


def forward(x):
    """Its own adjoint."""
    x = x.reshape(y.shape)
    return (ndimage.uniform_filter(x, 5, mode="wrap") if seen.all() else seen * x).ravel()


def prox(x, restoration_strength):
    weight = restoration_strength * float(job["weight"])
    return denoise_tv_chambolle(x.reshape(y.shape), weight, max_num_iter=20).ravel(), None


x = cuqi.implicitprior.RestorationPrior(prox, geometry=y.size, name="x")
model = cuqi.model.LinearModel(forward, forward, range_geometry=y.size, domain_geometry=y.size)
data = cuqi.distribution.Gaussian(model(x), variance, name="data")
posterior = cuqi.distribution.JointDistribution(x, data)(data=y.ravel())
start = y[tuple(ndimage.distance_transform_edt(~seen, None, False, True))].ravel()
# Its `scale` is twice the step of Durmus, Moulines and Pereyra.
sampler = cuqi.sampler.MYULA(posterior, variance, variance, initial_point=start)
sampler.initialize()

sums, began = np.zeros((3, y.size)), time.perf_counter()
while (spent := time.perf_counter() - began) < job["seconds"]:
    sampler.step()
    if spent > job["seconds"] / 10:
        sums[0] += 1
        sums[1] += sampler.current_point
        sums[2] += sampler.current_point**2
np.savez(sys.argv[1], sd=np.sqrt(sums[2] / sums[0] - (sums[1] / sums[0]) ** 2).reshape(y.shape))
