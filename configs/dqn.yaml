# An ε-greedy double DQN to compare with. It has `recommended`'s scaling, replay size, soft target
# and weight average, so that what differs is how the two explore and back up values.
base: paper
model:
  enn:
    class_path: enndqn.networks.MLP
    init_args:
      hidden: [64, 64]
  batch_size: 96
  num_indices: 1
  epsilon: 0.05
  epsilon_decay_steps: 10_000
  double_q: true
  n_steps: 3
  adam_epsilon: 1e-4
  normalise_rewards: true
  normalise_observations: true
  bear_outliers: true
  read_grids: true
  replay_size: 200_000
  target_period: 5
  target_rate: 0.1
  average_over: 2000
