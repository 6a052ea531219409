"""The update as a list of layers that Numba runs on one CPU core, compiled once for all sizes."""
