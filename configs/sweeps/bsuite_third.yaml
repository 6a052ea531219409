# The paper's epinet on every third setting of sweeps/bsuite_settings, from each experiment's second.
command: sweep
configs: [bsuite/epinet]
stop_when_solved: true
envs: [
  bandit/0,
  bandit_noise/4, bandit_noise/16,
  bandit_scale/4, bandit_scale/16,
  deep_sea/1, deep_sea/4, deep_sea/7, deep_sea/10, deep_sea/13, deep_sea/16, deep_sea/19,
  deep_sea_stochastic/1, deep_sea_stochastic/4, deep_sea_stochastic/7, deep_sea_stochastic/10,
    deep_sea_stochastic/13, deep_sea_stochastic/16, deep_sea_stochastic/19,
  memory_size/1, memory_size/4, memory_size/7, memory_size/10, memory_size/13, memory_size/16,
  discounting_chain/1, discounting_chain/4,
  catch/0,
  catch_noise/4, catch_noise/16,
  catch_scale/4, catch_scale/16,
  mountain_car/0,
  mountain_car_noise/4, mountain_car_noise/16,
  mountain_car_scale/4, mountain_car_scale/16,
  umbrella_distract/1, umbrella_distract/4, umbrella_distract/7, umbrella_distract/10,
    umbrella_distract/13, umbrella_distract/16, umbrella_distract/19, umbrella_distract/22,
  umbrella_length/1, umbrella_length/4, umbrella_length/7, umbrella_length/10, umbrella_length/13,
    umbrella_length/16, umbrella_length/19, umbrella_length/22,
  memory_len/1, memory_len/4, memory_len/7, memory_len/10, memory_len/13, memory_len/16,
    memory_len/19, memory_len/22,
  cartpole/0,
  cartpole_noise/4, cartpole_noise/16,
  cartpole_scale/4, cartpole_scale/16,
  cartpole_swingup/1, cartpole_swingup/4, cartpole_swingup/7, cartpole_swingup/10,
    cartpole_swingup/13, cartpole_swingup/16, cartpole_swingup/19,
]
