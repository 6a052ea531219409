# Section 5. The baseline, with no uncertainty. T is the bandit's temperature.
base: paper
env:
  id: enndqn/NeuralBandit-v0
model:
  enn:
    class_path: enndqn.networks.MLP
    init_args:
      hidden: [50, 50]
  loss: cross_entropy
  num_indices: 1
  l2: 2.0  # × T ÷ observations
  anneal_l2: true
  learning_starts: 1
  random_steps: 0
  calibrate_prior: false
