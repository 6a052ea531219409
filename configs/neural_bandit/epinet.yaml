# Section 5. A base network plus an epinet. T is the bandit's temperature.
base: paper
env:
  id: enndqn/NeuralBandit-v0
model:
  enn:
    class_path: enndqn.networks.Epinet
    init_args:
      hidden: [50, 50]
      epinet_hidden: [15, 15]
      index_dim: 8
      prior_hidden: [5, 5]
      prior_scale: 0.3  # ÷ T
  loss: cross_entropy
  num_indices: 5
  l2: 0.4  # × T ÷ observations
  anneal_l2: true
  learning_starts: 1
  random_steps: 0
  calibrate_prior: false
