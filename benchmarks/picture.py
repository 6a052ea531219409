"""Draws the README's picture, from a run of the default agent on a DeepSea of size 12."""

import numpy as np
from matplotlib.figure import Figure

import enndqn
from benchmarks.scores import FOLDER
from enndqn.envs.recipe import Recipe

SIZE, MOMENTS, SAMPLES = 12, (12, 35, 200), 8
RECIPE = Recipe("bsuite/deep_sea-v0", {"size": SIZE})


def path(policy: enndqn.Policy) -> np.ndarray:
    """Its column in each row."""
    env = RECIPE.make()
    seen = [env.reset(seed=0)[0]]
    for _ in range(SIZE - 1):
        seen.append(env.step(policy.act(seen[-1]))[0])
    return np.array([each.argmax() % SIZE for each in seen])


def main() -> None:
    env, figure = RECIPE.make(), Figure((10, 3.5), layout="constrained")
    agent = enndqn.Agent(env.observation_space, env.action_space, seed=0, average_over=0)
    panels = dict(zip(MOMENTS, figure.subplots(1, len(MOMENTS)), strict=True))
    cells = np.eye(SIZE**2, dtype=np.float32).reshape(-1, SIZE, SIZE)
    for episode in range(1, MOMENTS[-1] + 1):
        seen, _ = env.reset(seed=None if episode > 1 else 0)
        for _ in range(SIZE):
            action = agent.act(seen)
            reached, reward, terminated, truncated, _ = env.step(action)
            agent.observe(seen, action, reward, reached, terminated, truncated)
            agent.update()
            seen = reached
        if axes := panels.get(episode):
            policy = agent.policy()
            spread = policy.predict(cells).std.max(1).reshape(SIZE, SIZE)
            reachable = np.where(np.tri(SIZE), spread, np.nan)
            image = axes.imshow(reachable, cmap="Blues", vmin=0, vmax=1.5)
            for seed, offset in enumerate(np.linspace(-0.3, 0.3, SAMPLES)):
                axes.plot(path(policy.sample(seed)) + offset, range(SIZE), color="C1", lw=1)
            axes.annotate("start", (0.8, 0), va="center")
            axes.plot(SIZE - 1, SIZE - 1, "*", color="gold", mec="black", ms=16)
            axes.set_title(f"after {episode} episodes")
            axes.set_axis_off()
    figure.colorbar(image, ax=list(panels.values()), label="uncertainty of the values", shrink=0.8)
    figure.savefig(FOLDER / "exploring.png", dpi=100)


if __name__ == "__main__":
    main()
