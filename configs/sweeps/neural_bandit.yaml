# Figures 1 and 3, for the three cheap networks. 90 runs of 50,000 steps.
command: sweep
configs:
  - neural_bandit/mlp
  - neural_bandit/dropout
  - neural_bandit/epinet
seeds: 30
set: {env.kwargs: {temperature: 0.1}}
