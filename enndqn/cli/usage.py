"""The help pages. They are text, because building a parser means importing torch."""

OVERVIEW = """\
enndqn: deep reinforcement learning that explores by Thompson sampling

usage: python -m enndqn COMMAND [--help]

  fit       train an agent, or continue a run
  evaluate  play episodes with a trained agent
  testbed   score a network's predictions on a Neural Testbed problem
  sweep     run many fits or Testbed problems
  report    turn a folder of runs into a page of figures

  python -m enndqn fit --config bsuite/epinet --env.id deep_sea/5 --env.max_episodes 1000"""

COMMANDS = {
    "fit": """\
Train an agent, or continue a run.

  python -m enndqn fit --env.id CartPole-v1 --trainer.max_steps 50000
  python -m enndqn fit --config bsuite/epinet --env.id deep_sea/5 --env.max_episodes 1000
  python -m enndqn fit --ckpt_path runs/a/checkpoints/last.ckpt --env.max_episodes 2000

The run
  --config NAME|FILE          a YAML file, recommended (the default), dqn, minatar, atari,
                              paper, bsuite/NET or neural_bandit/NET, where NET is mlp, ensemble,
                              dropout, hypermodel, ensemble_plus or epinet
  --seed_everything N         seeds all of it (default 0)
  --trainer.default_root_dir  the run folder (default: a new one under runs/)
  --trainer.max_steps N       stop after N updates in all
  --ckpt_path FILE|last       continue that run; last starts the folder's run if it has none
  --data FILE|ID              start from recorded transitions: an .npz, or a Minari dataset
  --init_from FILE            start from that checkpoint's network; see also --keep_replay

The environment
  --env.id ID                 catch/0, CartPole-v1, my_module:Maze-v0, enndqn/NeuralBandit-v0
  --env.kwargs JSON           its arguments, such as '{"size": 100}'
  --env.wrappers LIST         class paths of Gymnasium wrappers
  --env.max_episodes N        stop after N episodes in all (default: bsuite's own number)
  --env.max_steps N           stop after N steps of the environment in all
  --env.num_envs N            copies stepped side by side

The agent
  --model.enn NET|CLASS_PATH  another network, with the config's other settings
  --model.enn.prior_scale X   the network's arguments; this one sets how much it explores
  --model.learning_rate X     also --model.discount, --model.batch_size, --model.replay_size
  --model.exploration RULE    thompson, ucb, ids or a class path; also --model.loss
  --model.compile false       run plain PyTorch instead of a fast path

Devices and checkpoints
  --trainer.devices N         processes on this machine, with --trainer.strategy ddp
  --trainer.accelerator NAME  cpu or gpu (default: whichever suits the network)
  --checkpoint.every_seconds  time between checkpoints (default 60)
  --evaluation.every_n_steps  evaluate this often, and keep checkpoints/best.ckpt

Later flags and files win. --print_config shows every setting, and --help_all describes each.""",
    "evaluate": """\
Play episodes with a trained agent. The last line of output is JSON.

  python -m enndqn evaluate --ckpt_path runs/a/checkpoints/last.ckpt --episodes 20

  --ckpt_path FILE       a checkpoint, or a saved policy
  --episodes N           default 20
  --policy greedy|sampled  act on the mean over indices (default), or on a new index each episode
  --seed N               seeds the episodes and the indices (default 0)
  --max_episode_steps N  cut off an episode that lasts this long (default 100000)
  --env.kwargs JSON      try a changed task; also --env.id and --env.wrappers
  --video DIR            record each episode there; needs the `video` extra""",
    "testbed": """\
Train a network on a Neural Testbed problem, and score its marginal and joint predictions.

  python -m enndqn testbed --config testbed/epinet --input_dim 10 --data_ratio 10 \\
      --temperature 0.1 --seed_everything 1 --out runs/testbed

  --config NAME|FILE    a YAML file, or testbed/NET
  --input_dim D         the inputs' dimension (default 10)
  --data_ratio R        training points for each dimension (default 10)
  --temperature T       divides the true logits (default 0.1)
  --seed_everything N   picks the problem and seeds the network (default 0)
  --out DIR             where summary.json goes (default: a new folder under runs/)
  --model.enn NET|CLASS_PATH  the network

--print_config shows every setting, and --help_all describes each.""",
    "sweep": """\
Run every combination of configs, environments and seeds. Run it again to finish what is left.

  python -m enndqn sweep --configs '[bsuite/mlp,bsuite/epinet]' --envs '[catch/0,deep_sea]' \\
      --seeds 2 --set '{"env.max_episodes": 100}' --workers 2 --out runs/sweep
  python -m enndqn sweep --config sweeps/testbed --out runs/paper

  --config NAME|FILE   these settings from a YAML file, or a shipped one such as sweeps/bsuite
  --configs LIST       configs of fit or of testbed
  --envs LIST          ids; an experiment's name stands for all its ids, and bsuite for all 468
  --seeds N|LIST       seeds 0 to N - 1, or those listed (default 1)
  --set JSON           settings for every run
  --grid JSON          settings to vary, each with its list of values
  --stop_when_solved true  end each DeepSea run once its score is settled
  --workers N          runs at a time, one thread each (default: the number of cores)
  --ray_address ADDRESS  run on that Ray cluster instead; needs the `ray` extra
  --out DIR            holds a run folder for each combination""",
    "report": """\
Draw learning curves and rank the agents, for a run or a folder of runs. Runs of the paper's
experiments get its figures too.

  python -m enndqn report DIR

Writes DIR/report/index.html, with its figures as PNG and its tables as CSV.""",
}
