# Section 4. The baseline, with no uncertainty. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.MLP
    init_args:
      hidden: [50, 50]
  num_indices: 1
  l2: 1.0  # × √T × D/N
  steps: 1000
