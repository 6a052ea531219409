# Section 6. 100 networks that differ in their initial weights.
base: paper
model:
  enn:
    class_path: enndqn.networks.Ensemble
    init_args:
      hidden: [50, 50]
      members: 100
  num_indices: 20
  clip_rewards: true  # as in the code behind the published scores
