# Section 6. The baseline: DQN with no uncertainty and, as in the paper, no ε-greedy.
base: paper
model:
  enn:
    class_path: enndqn.networks.MLP
    init_args:
      hidden: [50, 50]
  num_indices: 1  # it ignores the index, so more would give the same gradient
  clip_rewards: true  # as in the code behind the published scores
