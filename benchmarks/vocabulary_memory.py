"""Peak memory of building a vocabulary from many distinct phrases."""

import argparse
import random

from benchmarks.common import peak_bytes, save_result
from conceptlens import build_vocabulary
from conceptlens.english import english_lexicon


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phrases", type=int, default=50_000)
    count = parser.parse_args().phrases
    draw, lexicon = random.Random(0), english_lexicon()
    adjectives, nouns = (
        [word for word, tag in lexicon.items() if tag == kind and len(word) < 7] for kind in ("ADJ", "N")
    )
    phrases: set[str] = set()
    while len(phrases) < count:
        phrases.add(f"{draw.choice(adjectives)} {draw.choice(nouns)}")
    vocabulary = build_vocabulary([phrases, phrases])
    peak = peak_bytes() / 1e9
    save_result("vocabulary_memory", {"phrases": count, "entries": len(vocabulary), "peak_gb": round(peak, 2)})


if __name__ == "__main__":
    main()
