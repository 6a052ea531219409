"""bsuite's rules for when it records an episode and when a DeepSea is solved."""

DEEP_SEAS = ("deep_sea", "deep_sea_stochastic")


def is_logged(episode: int) -> bool:
    """Whether the episode is one of {1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4 … 9}·10^k."""
    return str(episode).rstrip("0") in {*"123456789", "12", "14", "17", "25"}


def is_solved(experiment: str, episodes: int, bad_episodes: float) -> bool:
    """A bad episode is one that left the path to the reward."""
    if experiment == "deep_sea_stochastic":
        return episodes >= 100 and bad_episodes / episodes < 0.8
    return bad_episodes / episodes < 0.9
