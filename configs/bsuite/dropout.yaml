# Section 6. Dropout masks as the epistemic index.
base: paper
model:
  enn:
    class_path: enndqn.networks.Dropout
    init_args:
      hidden: [100, 100]
      rate: 0.1
  num_indices: 20
  clip_rewards: true  # as in the code behind the published scores
