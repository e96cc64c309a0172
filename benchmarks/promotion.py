"""How often an equal challenger is promoted, and how soon a better one, in simulated trials."""

import argparse

import numpy as np

from tests.support import trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--labels", type=int, default=50_000, help="the length of a trial")
    arguments = parser.parse_args()
    print(f"{'':28}{'loss ratio':>11}{'promoted':>10}{'median labels':>15}")
    for scenario in (
        trials.equal,
        trials.equal_with_lasting_errors,
        trials.equal_with_rare_bursts,
        trials.less_noisy,
        trials.better_informed,
    ):
        counts = [
            trials.labels_until_promoted(scenario, n, arguments.labels) for n in range(arguments.trials)
        ]
        figures = (
            f"{trials.loss_ratio(scenario):11.3f}{np.isfinite(counts).mean():10.1%}{np.median(counts):15,.0f}"
        )
        print(f"{scenario.__name__.replace('_', ' '):28}{figures}", flush=True)


if __name__ == "__main__":
    main()
