# `recommended` with memory: on POPGym, which needs it (and the `popgym` extra), and on three tasks
# of sweeps/ordinary, which do not. docs/results.md says which were used in tuning.
command: sweep
configs: [recommended]
grid: {model.memory: [true]}
seeds: 3
set: {evaluation.episodes: 20, evaluation.max_episode_steps: 3000}
envs:
  - &popgym
    env.id: popgym-RepeatFirstEasy-v0
    trainer.max_steps: 39_872
    evaluation.every_n_steps: 9_968
  - {<<: *popgym, env.id: popgym-RepeatPreviousEasy-v0}
  - {<<: *popgym, env.id: popgym-PositionOnlyCartPoleEasy-v0}
  - {<<: *popgym, env.id: popgym-NoisyPositionOnlyCartPoleEasy-v0}
  - {<<: *popgym, env.id: popgym-CountRecallEasy-v0}
  - {<<: *popgym, env.id: popgym-RepeatPreviousMedium-v0}
  - {env.id: Taxi-v4, trainer.max_steps: 39_872, evaluation.every_n_steps: 9_968}
  - {env.id: LunarLander-v3, trainer.max_steps: 99_872, evaluation.every_n_steps: 24_968}
  - {env.id: MiniGrid-DoorKey-5x5-v0, trainer.max_steps: 49_872, evaluation.every_n_steps: 12_468}
