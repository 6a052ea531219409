# `recommended` on a task of the DeepMind Control Suite, with each action held for two steps, as in
# most published runs. Needs the `dm_control` extra. Name another task with --env.id.
env:
  id: dm_control/cartpole-swingup-v0
  wrappers:
    - class_path: gymnasium.wrappers.RepeatAction
      init_args: {num_repeats: 2}
