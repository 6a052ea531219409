"""Small environments whose right answers are known."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

LOUD = 100  # noise this large brings observation scaling into play
CUE_SPACES = {
    "box": spaces.Box(0, 1, (1, 3), np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multidiscrete": spaces.MultiDiscrete([2, 3], start=[4, 1]),
    "multibinary": spaces.MultiBinary(3),
    "pixels": spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
    "dict": spaces.Dict(noise=spaces.Box(0, LOUD, (2,)), inner=spaces.Dict(cue=spaces.Discrete(3))),
    "mixed": spaces.Dict(image=spaces.Box(0, 255, (6, 6, 3), np.uint8), noise=spaces.Discrete(2)),
}


class Cue(gymnasium.Env):
    """One step: the observation shows which of three actions pays."""

    def __init__(self, kind="box", start=0):
        self.kind, self.start = kind, start
        self.observation_space = CUE_SPACES[kind]
        self.action_space = spaces.Discrete(3, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = cue = int(self.np_random.integers(3))
        coin, image = int(self.np_random.integers(2)), np.zeros((6, 6, 3), np.uint8)
        image[2 * cue : 2 * cue + 2] = 255
        self.observation = {
            "box": np.eye(3)[[cue]],
            "discrete": cue - 1,
            "multidiscrete": np.array([4 + coin, 1 + cue]),
            "multibinary": np.eye(3, dtype=np.int8)[cue],
            "pixels": image,
            "tuple": (coin, cue),
            "dict": {"noise": LOUD * self.np_random.random(2, np.float32), "inner": {"cue": cue}},
            "mixed": {"image": image, "noise": coin},
        }[self.kind]
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation, float(action == self.start + self.cue), True, False, {}


class Doors(gymnasium.Env):
    """Two steps. At the second, action a pays a / 3, and the best one is masked half the time.

    The observation hides the mask, so the first step's value is 5/6 if the target honours it, and
    1 if it does not.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stage, self.mask = 0, np.array([1, 1, 0, 0], np.int8)
        return 0, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action], "an illegal action"
        if self.stage == 1:
            return 1, action / 3, True, False, {"action_mask": np.zeros(4, np.int8)}
        self.stage, self.mask = 1, np.array([0, 1, 1, self.np_random.integers(2)], np.int8)
        return 1, 0.0, False, False, {"action_mask": self.mask}


class Drip(gymnasium.Env):
    """Starts in state 0, which pays nothing, then stays in state 1, which pays 1 for ever."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        reward, self.state = self.state, 1
        return 1, reward, False, False, {}


class Walk(gymnasium.Env):
    """Episodes of random length. An observation is the step within the episode, and noise.

    While a file named `armed` exists, `fault` strikes at the environment's `at`-th step.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, at=0, seeded=True, longest=12, rank=None):
        self.fault, self.at, self.seeded, self.longest, self.steps = fault, at, seeded, longest, 0
        self.exposed = rank is None or rank == int(os.environ.get("LOCAL_RANK", 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = self.np_random if self.seeded else np.random.default_rng()
        self.time, self.length = 0, self.np_random.integers(2, self.longest)
        return self.observe(), {}

    def observe(self):
        return np.array([self.time, LOUD * self.rng.random()], np.float32)

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        observation, reward = self.observe(), float(action)
        if self.steps == self.at and self.exposed and Path("armed").exists():
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "sigterm":
                os.kill(os.getpid(), signal.SIGTERM)
            if self.fault == "hang":
                Path("hanging").touch()
                time.sleep(300)
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "observation":
                return np.array([0, np.inf]), 0.0, False, False, {}
            reward = {"reward": np.nan, "huge": 1e38}.get(self.fault, reward)
        return observation, reward, self.time == self.length, False, {}


class Chain(gymnasium.Env):
    """Ten steps, at each of which a cue shows the action that pays. One step is an outlier."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, at=0, observation=None, reward=None, unit=1.0):
        self.at, self.outlier, self.unit, self.steps = at, (observation, reward), unit, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.cue = self.np_random.integers(2)
        return self.unit * np.float32([self.cue + self.np_random.random() / 2, self.time / 10])

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        reward, observation = float(action == self.cue), self.observe()
        if self.steps == self.at:
            observation[0], reward = self.outlier[0] or observation[0], self.outlier[1] or reward
        return observation, reward, self.time == 10, False, {}


class Scripted(gymnasium.Env):
    """One step, with a cue of 0 or 1. The keywords replace its attributes, its methods too."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, **own):
        for name, value in own.items():
            is_method = callable(value)
            setattr(self, name, value.__get__(self) if is_method else value)

    def reset(self, *, seed=None, options=None):
        np.int32(seed)  # as a simulator in C would
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(), self.info()

    def show(self):
        return np.float32([self.cue])

    def info(self):
        return {}

    def pay(self, action):
        return float(np.ravel(action)[0] == self.cue)

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.show(), self.pay(action), True, False, self.info()


class Recall(gymnasium.Env):
    """The first observation shows which action will pay at the sixth step."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([0, 2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        reward = (self.time == 6) * (1.0 if action == self.cue else -1.0)
        return np.float32([self.time / 6, 0]), reward, self.time == 6, False, {}


class Dials(gymnasium.Env):
    """One step. Each dial, from 2 to 6, has a best place inside that depends on the state.

    With `coupling`, each dial's best place also moves with the error of the one before it.
    """

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, dials=2, coupling=0.0):
        self.action_space, self.coupling = spaces.Box(2, 6, (dials,)), coupling
        angles = np.linspace(0, 5, dials)
        self.slopes = np.stack([np.cos(angles), np.sin(angles)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, {}

    def best(self, seen):
        return 4.2 + seen @ self.slopes

    def step(self, action):
        assert self.action_space.contains(action)
        error = action - self.best(self.seen)
        error[1:] -= self.coupling * error[:-1]
        return self.seen, -float(np.square(error).mean()), True, False, {}


class Cockpit(gymnasium.Env):
    """Three steps with an action of every kind. The state's gear pays, and the next is illegal."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=1),
        hands=spaces.Tuple([spaces.Box(-1, 3, (1, 2), np.float64), spaces.MultiBinary(2)]),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.move()

    def move(self):
        self.state = int(self.np_random.integers(3))
        gears = np.int8(np.arange(3) != (self.state + 1) % 3)
        self.mask = np.concatenate([gears, np.int8([1, 1, 0, 1])])
        return self.state, {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action)
        gear, (sticks, switches) = action["gear"] - 1, action["hands"]
        assert self.mask[gear] and switches[1], "an illegal action"
        reward = (gear == self.state) + switches[0] - np.square(sticks - 2).mean() / 4
        self.time += 1
        state, info = self.move()
        return state, reward, self.time == 3, False, info


gymnasium.register("Toy/Dials-v0", Dials)
gymnasium.register("Toy/Cockpit-v0", Cockpit)
gymnasium.register("Toy/Recall-v0", Recall)
gymnasium.register("Toy/Chain-v0", Chain)
gymnasium.register("Toy/Scripted-v0", Scripted, max_episode_steps=5)
gymnasium.register("Toy/Dice-v0", Scripted, kwargs={"pay": lambda *_: np.random.random()})
gymnasium.register("Toy/Cue-v0", Cue)
gymnasium.register("Toy/Doors-v0", f"{__name__}:Doors")  # Minari saves only a named entry point
gymnasium.register("Toy/Drip-v0", Drip, max_episode_steps=2)
gymnasium.register("Toy/Walk-v0", Walk)
