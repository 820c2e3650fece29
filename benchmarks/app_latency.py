"""The time that the app takes to answer when a visitor changes to ten concepts that it has seen before."""

import argparse
import statistics
import time
from itertools import cycle

import torch
from gradio_client import Client, handle_file

from benchmarks.common import save_result
from conceptlens.app.photos import EXAMPLES
from conceptlens.app.server import launch_app
from modeling_common.backbone_loading import DEFAULT_BACKBONE

LISTS = (
    "astronaut, helmet, flag, space shuttle, hair, face, badge, orange suit, collar, smile",
    "dog, cat, bicycle, tree, window, rocket, person, stripes, glove, wall",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    app = launch_app(args.backbone, device="cpu")
    # The client shares this process, so CPU time covers both ends. Each call uploads the photo again.
    client, lists = Client(app.local_url, verbose=False, analytics_enabled=False), cycle(LISTS)
    photos = list(EXAMPLES)

    def timed(some_photos: list[str]) -> dict[str, float]:
        walls, cpus = [], []
        for photo in some_photos:
            wall, cpu = time.perf_counter(), time.process_time()
            _, result = client.predict(handle_file(photo), next(lists), "Sharp", api_name="/locate")
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
            assert len(result["concepts"]) == 10
        figures = {"median": statistics.median(walls), "slowest": max(walls), "median_cpu": statistics.median(cpus)}
        return {f"{name}_seconds": round(value, 3) for name, value in figures.items()}

    timed(photos[:1] * len(LISTS))
    figures = {"known_photo": timed(photos[:1] * args.rounds), "new_photo": timed(photos[1:])}
    app.close(verbose=False)
    settings = {"backbone": args.backbone, "concepts": 10, "rounds": args.rounds, "threads": torch.get_num_threads()}
    save_result("app_latency", {**settings, **figures})


if __name__ == "__main__":
    main()
