# Section 5. 100 networks, each with its own prior function. T is the bandit's temperature.
base: paper
env:
  id: enndqn/NeuralBandit-v0
model:
  enn:
    class_path: enndqn.networks.EnsemblePlus
    init_args:
      hidden: [50, 50]
      members: 100
      prior_scale: 3.0  # ÷ √T
  loss: cross_entropy
  num_indices: 100
  l2: 0.02  # × T ÷ observations
  anneal_l2: true
  learning_starts: 1
  random_steps: 0
  calibrate_prior: false
