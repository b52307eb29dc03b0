"""Frames, Gaussian fits, feasible regions and linear solves."""
