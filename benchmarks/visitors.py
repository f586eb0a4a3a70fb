"""Many visitors explain and retrain at once, and each answer is checked against a lone one's."""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
from gradio_client import Client, handle_file
from serving import serving
from timing import timed

from hybridcbm.runtime.files import example_photos

PHOTOS = {path.stem: path for path in example_photos()}
NAMES = list(PHOTOS)
RATIOS = [step / 10 for step in range(11)]
TOLERANCE = 1e-3
Answers = dict[tuple[float, str], float]


def explained(client: Client, name: str) -> float:
    """The size of the answer's terms. With one region, their sum is the same at most ratios."""
    why = client.predict(handle_file(PHOTOS[name]), api_name="/explain")
    return sum(each["contribution"] ** 2 for each in why["evidence"])


def alone(address: str) -> tuple[Answers, float]:
    """With the median time of a retrain."""
    client, answers, seconds = Client(address, verbose=False), {}, []
    for ratio in RATIOS:
        seconds.append(timed(partial(client.predict, ratio=ratio, api_name="/retrain"), 1)[0])
        answers |= {(ratio, name): explained(client, name) for name in NAMES}
    assert np.diff(sorted(answers.values())).min() > TOLERANCE, "Two answers are too alike."
    return answers, float(np.median(seconds))


def visit(address: str, seed: int, until: float, answers: Answers) -> list[tuple[str, float]]:
    """Each request's outcome and time."""
    client, rng, log = Client(address, verbose=False), random.Random(seed), []
    while time.monotonic() < until:
        ratio = rng.choice(RATIOS)
        for name in (None, *rng.sample(NAMES, 3)):
            started = time.monotonic()
            try:
                if name is None:
                    done = client.predict(ratio=ratio, api_name="/retrain")["settings"]["ratio"]
                    outcome = "retrain" if done == ratio else "crossed"
                else:
                    is_own = abs(explained(client, name) - answers[ratio, name]) < TOLERANCE
                    outcome = "explain" if is_own else "crossed"
            except Exception as error:
                print(error)
                outcome = "error"
            log.append((outcome, time.monotonic() - started))
            time.sleep(rng.uniform(2, 8))
    return log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=20)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--model", default="cifar100")
    arguments = parser.parse_args()
    with serving("--model", arguments.model) as (address, _):
        answers, lone = alone(address)
    # A new server, which has none of the lone visitor's fits.
    with serving("--model", arguments.model) as (address, pid):
        explained(Client(address, verbose=False), NAMES[0])
        server, memory = psutil.Process(pid), []
        until = time.monotonic() + 60 * arguments.minutes
        with ThreadPoolExecutor(arguments.visitors) as pool:
            visits = [
                pool.submit(visit, address, seed, until, answers)
                for seed in range(arguments.visitors)
            ]
            while not all(each.done() for each in visits):
                memory.append(server.memory_info().rss / 2**20)
                time.sleep(1)
    log = [entry for each in visits for entry in each.result()]
    for kind in ("explain", "retrain", "crossed", "error"):
        seconds = [spent for outcome, spent in log if outcome == kind]
        waits = f", median {np.median(seconds):.1f} s, most {max(seconds):.1f} s" if seconds else ""
        print(f"{kind}: {len(seconds)}{waits}")
    retrains = [[spent for kind, spent in each.result() if kind == "retrain"] for each in visits]
    crowded, first = np.median(np.concatenate(retrains)), np.median([each[0] for each in retrains])
    print(f"alone {lone:.2f} s; in the crowd {crowded / lone:.1f} times that")
    print(f"each visitor's first, all asked at once: {first / lone:.1f} times")
    fifths = [float(np.median(part)) for part in np.array_split(memory, 5)]
    print("memory in each fifth of the run, MB:", *(f"{each:.0f}" for each in fifths))
    print(f"the last is {fifths[-1] / fifths[2]:.2f} times the middle one")


if __name__ == "__main__":
    main()
