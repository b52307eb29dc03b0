"""From a target to chains that are ready to sample: starts, frames, step sizes."""
