# Continuous control at 100,000 steps of the simulator. Needs the `dm_control` extra. 128 steps come
# before the first update, so the last of four evaluations is of the final policy.
command: sweep
configs: [recommended]
seeds: 3
envs:
  - &suite
    env.id: dm_control/cartpole-swingup-v0
    env.wrappers: [{class_path: gymnasium.wrappers.RepeatAction, init_args: {num_repeats: 2}}]
    env.max_steps: 50_000
    evaluation.every_n_steps: 12_468
  - {<<: *suite, env.id: dm_control/cartpole-swingup_sparse-v0}
  - {<<: *suite, env.id: dm_control/acrobot-swingup-v0}
  - {<<: *suite, env.id: dm_control/pendulum-swingup-v0}
  - {<<: *suite, env.id: dm_control/ball_in_cup-catch-v0}
  - {<<: *suite, env.id: dm_control/finger-turn_hard-v0}
  - {<<: *suite, env.id: dm_control/reacher-hard-v0}
  - {<<: *suite, env.id: dm_control/cheetah-run-v0}
  - {<<: *suite, env.id: dm_control/walker-walk-v0}
  - {<<: *suite, env.id: dm_control/hopper-hop-v0}
  - {env.id: Hopper-v5, env.max_steps: 100_000, evaluation.every_n_steps: 24_968}
  - {env.id: HalfCheetah-v5, env.max_steps: 100_000, evaluation.every_n_steps: 24_968}
