# Section 5. Dropout masks as the epistemic index. T is the bandit's temperature.
base: paper
env:
  id: enndqn/NeuralBandit-v0
model:
  enn:
    class_path: enndqn.networks.Dropout
    init_args:
      hidden: [100, 100]
      rate: 0.1
  loss: cross_entropy
  num_indices: 1
  l2: 2.0  # × T ÷ observations
  anneal_l2: true
  learning_starts: 1
  random_steps: 0
  calibrate_prior: false
