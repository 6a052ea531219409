# Section 6. Weights that are affine in the index, plus a prior.
base: paper
model:
  enn:
    class_path: enndqn.networks.Hypermodel
    init_args:
      hidden: [50, 50]
      index_dim: 6
      prior_hidden: 10
      prior_scale: 1.0
  num_indices: 20
  clip_rewards: true  # as in the code behind the published scores
