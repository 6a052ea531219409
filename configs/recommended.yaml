# One agent for every environment. docs/recommended.md says what each line is for.
base: paper
model:
  enn:
    class_path: enndqn.networks.Epinet
    init_args:
      hidden: [128, 64]
      layer_norm: true
      dueling: true
      filters: 16
      epinet_hidden: [64]
      index_dim: 4
      sphere: true
  settle_after: 15_000
  adam_epsilon: 1e-4
  batch_size: 96
  num_indices: 8
  acting_indices: 2
  revisit_epsilon: 0.3
  action_noise: 0.2
  n_steps: 3
  cut_gap: 0.1
  advantage: 0.9
  advantage_limit: 0.1
  cap_values: true
  normalise_rewards: true
  normalise_observations: true
  bear_outliers: true
  outweigh_costs: true
  read_grids: true
  joint_actions: 256
  replay_size: 200_000
  recency: 3
  target_period: 5
  target_rate: 0.1
  average_over: 2000
  caution: 2.5
  lazy_tables: true
