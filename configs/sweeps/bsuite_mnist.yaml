# Every distinct setting of the three MNIST experiments, on the digits in runs/digits.
# `python -m benchmarks.digits runs/digits` writes 5,000 there.
command: sweep
configs: [recommended, bsuite/epinet]
set: {env.mnist_dir: runs/digits}
envs: [
  mnist/0,
  mnist_noise/0, mnist_noise/4, mnist_noise/8, mnist_noise/12, mnist_noise/16,
  mnist_scale/0, mnist_scale/4, mnist_scale/8, mnist_scale/12, mnist_scale/16,
]
