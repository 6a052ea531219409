# The three costly networks, on the first ten of sweeps/neural_bandit's problems. For Figure 4.
command: sweep
configs:
  - neural_bandit/hypermodel
  - neural_bandit/ensemble
  - neural_bandit/ensemble_plus
seeds: 10
set: {env.max_episodes: 10_000, env.kwargs: {temperature: 0.1}}
