# `recommended` with memory on every distinct setting of the 20 experiments other than MNIST's. Ids
# that differ only by seed are left out. 197 runs and about 55 million steps, the shortest first.
command: sweep
configs: [recommended]
grid: {model.memory: [true]}
stop_when_solved: true
envs: [
  bandit/0,
  bandit_noise/0, bandit_noise/4, bandit_noise/8, bandit_noise/12, bandit_noise/16,
  bandit_scale/0, bandit_scale/4, bandit_scale/8, bandit_scale/12, bandit_scale/16,
  deep_sea, deep_sea_stochastic, memory_size,
  discounting_chain/0, discounting_chain/1, discounting_chain/2, discounting_chain/3,
    discounting_chain/4,
  catch/0,
  catch_noise/0, catch_noise/4, catch_noise/8, catch_noise/12, catch_noise/16,
  catch_scale/0, catch_scale/4, catch_scale/8, catch_scale/12, catch_scale/16,
  mountain_car/0,
  mountain_car_noise/0, mountain_car_noise/4, mountain_car_noise/8, mountain_car_noise/12,
    mountain_car_noise/16,
  mountain_car_scale/0, mountain_car_scale/4, mountain_car_scale/8, mountain_car_scale/12,
    mountain_car_scale/16,
  umbrella_distract, umbrella_length, memory_len,
  cartpole/0,
  cartpole_noise/0, cartpole_noise/4, cartpole_noise/8, cartpole_noise/12, cartpole_noise/16,
  cartpole_scale/0, cartpole_scale/4, cartpole_scale/8, cartpole_scale/12, cartpole_scale/16,
  cartpole_swingup,
]
