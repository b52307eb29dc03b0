"""How a run of fixed length speeds up with the cores that it may use. Linux only."""

import hashlib
import os
import subprocess
import sys
import time

from tables import header, row

CHAIN_DRAWS = {16: 4000, 128: 1000}


def timed(cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from problems import logistic

    import cusps

    target = logistic().target()
    for chains, draws in CHAIN_DRAWS.items():
        cusps.sample(target, chains=chains, seed=0)  # to compile
        began = time.perf_counter()
        x = cusps.sample(target, chains=chains, draws=draws, seed=0).posterior["x"].values
        print(f"{time.perf_counter() - began:.2f}", hashlib.sha256(x.tobytes()).hexdigest())


def main():
    header("cores", *(f"{chains} chains, seconds" for chains in CHAIN_DRAWS), "the same draws")
    first, environment = None, os.environ | {"JAX_PLATFORMS": "cpu"}
    for power in range(len(os.sched_getaffinity(0)).bit_length()):
        command = [sys.executable, __file__, str(2**power)]
        words = subprocess.check_output(command, env=environment, text=True).split()
        first = first or words
        row(2**power, *words[::2], "yes" if words[1::2] == first[1::2] else "no")


if __name__ == "__main__":
    timed(int(sys.argv[1]))
