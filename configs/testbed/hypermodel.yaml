# Section 4. Weights that are affine in the index, plus a prior. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.Hypermodel
    init_args:
      hidden: [50, 50]
      index_dim: 6
      prior_hidden: 10
      prior_scale: 1.0  # ÷ √T
  num_indices: 16
  l2: 1.0  # × √T × D/N
  steps: 2000
