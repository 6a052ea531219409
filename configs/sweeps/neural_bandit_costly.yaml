# Figures 1 and 3, for the three costly networks, on the first five of the same problems.
command: sweep
configs:
  - neural_bandit/hypermodel
  - neural_bandit/ensemble
  - neural_bandit/ensemble_plus
seeds: 5
