# Section 4. 100 networks, each with its own prior function. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.EnsemblePlus
    init_args:
      hidden: [50, 50]
      members: 100
      prior_scale: 3.0  # ÷ √T
  num_indices: 100
  l2: 0.01  # × √T × D/N
  steps: 1000
