# Section 5. Weights that are affine in the index, plus a prior. T is the bandit's temperature.
base: paper
env:
  id: enndqn/NeuralBandit-v0
model:
  enn:
    class_path: enndqn.networks.Hypermodel
    init_args:
      hidden: [50, 50]
      index_dim: 6
      prior_hidden: 10
      prior_scale: 1.0  # ÷ √T
  loss: cross_entropy
  num_indices: 16
  l2: 2.0  # × T ÷ observations
  anneal_l2: true
  learning_starts: 1
  random_steps: 0
  calibrate_prior: false
