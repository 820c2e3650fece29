"""What is said of photos, whoever said it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from conceptlens.measures.detection import often_enough

_BLOCK = 1024


class Block(NamedTuple):
    """Some concepts, with the photos of which they are known."""

    columns: torch.Tensor
    rows: torch.Tensor
    shares: torch.Tensor  # (rows, columns): above 0 for yes, below 0 for a denial
    complete: bool  # whether 0 means no. In captions it is only silence
    answered: bool = False

    @property
    def learnable(self) -> torch.Tensor:
        """A person's one yes and one no say something. Captions need several."""
        having = self.shares > 0
        return having.any(0) & ~having.all(0) if self.answered else often_enough(having)


@dataclass
class WeakLabels:
    """For some `rows` of the photos, the share of each one's captions that say a column's concept; below 0, deny it.

    `answers` hold, for a column, the rows of which a person said yes or no. They overrule the captions.
    """

    rows: torch.Tensor
    shares: Sequence[Mapping[int, float]]
    complete: bool = False  # annotations leave nothing out, as captions do
    things: Mapping[int, str] | None = None  # what a column's concept describes, where the captions' grammar told
    answers: Mapping[int, Mapping[int, bool]] = field(default_factory=dict)

    def blocks(self, concepts: int) -> Iterator[Block]:
        """Each column once, a thousand at a time."""
        cells = [(row, *cell) for row, shares in enumerate(self.shares) for cell in shares.items()]
        rows, columns, shares = torch.tensor(cells, dtype=torch.float64).reshape(-1, 3).T
        for start in range(0, concepts, _BLOCK):
            own = torch.arange(start, min(start + _BLOCK, concepts))
            matrix, inside = torch.zeros(len(self.rows), len(own)), (columns >= start) & (columns < start + _BLOCK)
            matrix[rows[inside].long(), columns[inside].long() - start] = shares[inside].float()
            answered = torch.tensor([bool(self.answers.get(column)) for column in own.tolist()])
            if not answered.all():
                yield Block(own[~answered], self.rows, matrix[:, ~answered], self.complete)
            yield from self._answered(own[answered].tolist(), matrix[:, answered])

    def _answered(self, columns: list[int], matrix: torch.Tensor) -> Iterator[Block]:
        """Silence counts only for a concept that the captions or annotations ever speak of."""
        groups = defaultdict[tuple[tuple[int, ...], bool], dict[int, list[float]]](dict)
        for column, shares in zip(columns, matrix.T, strict=True):
            is_spoken_of = bool((shares > 0).any())
            complete = self.complete or not is_spoken_of
            said = dict(zip(self.rows.tolist(), shares.tolist(), strict=True)) if is_spoken_of else {}
            said |= {row: 1.0 if yes else 0.0 if complete else -1.0 for row, yes in self.answers[column].items()}
            groups[tuple(sorted(said)), complete][column] = [said[row] for row in sorted(said)]
        for (rows, complete), found in groups.items():
            yield Block(torch.tensor([*found]), torch.tensor(rows), torch.tensor([*found.values()]).T, complete, True)
