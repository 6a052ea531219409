# Section 4. A base network plus an epinet. T is the problem's temperature.
command: testbed
model:
  enn:
    class_path: enndqn.networks.Epinet
    init_args:
      hidden: [50, 50]
      epinet_hidden: [15, 15]
      index_dim: 8
      prior_hidden: [5, 5]
      prior_scale: 0.3  # ÷ T
  num_indices: 8
  l2: 0.2  # × (D/N)^0.7
  l2_ratio_power: 0.7
  l2_temperature_power: 0.0
  steps: 1000
  steps_on_large_data: 10000
