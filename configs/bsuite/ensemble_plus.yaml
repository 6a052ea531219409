# Section 6. 100 networks, each with its own prior function.
base: paper
model:
  enn:
    class_path: enndqn.networks.EnsemblePlus
    init_args:
      hidden: [50, 50]
      members: 100
      prior_scale: 1.0
  num_indices: 20
  clip_rewards: true  # as in the code behind the published scores
