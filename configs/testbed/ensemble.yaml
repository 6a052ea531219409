# Section 4. 100 networks that differ in their initial weights. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.Ensemble
    init_args:
      hidden: [50, 50]
      members: 100
  num_indices: 100
  l2: 0.01  # × √T × D/N
  steps: 1000
