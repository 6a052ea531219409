# Chooses each cheap network's L2, on short runs of problems that the reported sweeps do not use.
command: sweep
configs:
  - neural_bandit/mlp
  - neural_bandit/dropout
  - neural_bandit/epinet
seeds: [100, 101, 102, 103, 104, 105, 106, 107]
set: {env.max_episodes: 4000, env.kwargs: {temperature: 0.1}}
grid: {model.l2: [0.4, 2, 10, 50]}
