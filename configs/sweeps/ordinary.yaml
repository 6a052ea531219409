# Tasks that people try first. 128 steps come before the first update, so each limit is a round
# number of environment steps. There are four evaluations, the last of them on the final policy.
command: sweep
configs: [recommended, dqn]
seeds: 3
set: {evaluation.max_episode_steps: 3000}
envs:
  - env.id: CliffWalking-v1
    trainer.max_steps: 19_872
    evaluation.every_n_steps: 4_968
    evaluation.episodes: 1
  - env.id: Taxi-v4
    trainer.max_steps: 39_872
    evaluation.every_n_steps: 9_968
    evaluation.episodes: 20
  - env.id: LunarLander-v3
    trainer.max_steps: 99_872
    evaluation.every_n_steps: 24_968
    evaluation.episodes: 20
  - env.id: MiniGrid-Empty-8x8-v0
    trainer.max_steps: 29_872
    evaluation.every_n_steps: 7_468
    evaluation.episodes: 1
  - env.id: MiniGrid-DoorKey-5x5-v0
    trainer.max_steps: 49_872
    evaluation.every_n_steps: 12_468
    evaluation.episodes: 20
  - env.id: MiniGrid-Unlock-v0
    trainer.max_steps: 99_872
    evaluation.every_n_steps: 24_968
    evaluation.episodes: 20
  - env.id: MinAtar/Breakout-v1
    trainer.max_steps: 199_872
    evaluation.every_n_steps: 49_968
    evaluation.episodes: 20
  - env.id: MinAtar/Freeway-v1
    trainer.max_steps: 199_872
    evaluation.every_n_steps: 49_968
    evaluation.episodes: 3
  - env.id: MinAtar/SpaceInvaders-v1
    trainer.max_steps: 199_872
    evaluation.every_n_steps: 49_968
    evaluation.episodes: 20
