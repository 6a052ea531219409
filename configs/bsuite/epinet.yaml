# Section 6. A base network plus an epinet with a linear prior.
base: paper
model:
  enn:
    class_path: enndqn.networks.Epinet
    init_args:
      hidden: [50, 50]
      epinet_hidden: [50]
      index_dim: 2
      prior_hidden: []
      prior_scale: 1.0
  num_indices: 20
  clip_rewards: true  # as in the code behind the published scores
