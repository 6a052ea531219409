# Figure 2: the six networks on the Testbed's 36 problems. 648 runs.
command: sweep
configs:
  - testbed/mlp
  - testbed/ensemble
  - testbed/dropout
  - testbed/hypermodel
  - testbed/ensemble_plus
  - testbed/epinet
seeds: 3
