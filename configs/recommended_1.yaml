# The first edition of `recommended`. A run that began under it keeps it when resumed.
model:
  enn:
    class_path: enndqn.networks.Epinet
    init_args:
      index_dim: 4
      sphere: true
      shortcut: true
  adam_epsilon: 1e-4
  num_indices: 8
  acting_indices: 2
  normalise_rewards: true
  normalise_observations: true
  replay_size: 200_000
  recency: 3
  target_period: 5
  target_rate: 0.1
  average_over: 2000
