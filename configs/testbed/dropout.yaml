# Section 4. Dropout masks as the epistemic index. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.Dropout
    init_args:
      hidden: [100, 100]
      rate: 0.1
  num_indices: 1
  l2: 1.0  # × √T × D/N
  steps: 1000
