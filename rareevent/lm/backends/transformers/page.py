"""The slots that one pass reads and writes, as tables on the model's device."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rareevent.arrays import Ints
from rareevent.lm.engine.network import History, right_aligned
from rareevent.lm.engine.transfers import to_device

_HIDDEN = -1e30  # finite, so that a part with nothing to see gets no weight rather than NaN
Table = TypeVar("Table")


def _for_all_layers(method: Callable[..., Table]) -> Callable[..., Table]:
    """Build a table once. Tensors among the arguments are told apart by identity."""

    @wraps(method)
    def once(page: "Page", *arguments: Any) -> Table:
        key = method, *(id(x) if isinstance(x, Tensor) else x for x in arguments)
        if key not in page.built:
            page.built[key] = method(page, *arguments), arguments
        return page.built[key][0]

    return once


class Page:
    """The model sees ``width`` positions in each row, padded on the left with slot 0.

    If the page ``shares``, a row's ``own`` slots leave out its prompt, which ``groups`` holds once.
    """

    def __init__(
        self,
        history: History,
        nodes: Ints,
        shares: bool,
        device: torch.device,
        previous: "Page | None",
    ) -> None:
        self.nodes, self.shares, self.rows = nodes, shares, len(nodes)
        self._prompts, self.origins = history.prompts, history.origins
        self._past_lengths = history.total_lengths
        self._own_lengths = (history.lengths if shares else self._past_lengths) + nodes.shape[1]
        self.past = int(self._past_lengths.max())
        self.width = self.past + nodes.shape[1]
        self.built: dict[Any, Any] = {}
        self._own = self._table(history, device, previous)

    def padding(self) -> dict[str, Tensor]:
        """The keywords that tell the model of rows of unequal length."""
        if self._past_lengths.min() == self.past:
            return {}
        past = to_device(self._past_lengths, self._own.device)[:, None]
        columns = torch.arange(self.width, device=past.device)
        mask, positions = columns >= self.past - past, past + columns[: self.nodes.shape[1]]
        return {"attention_mask": mask.long(), "position_ids": positions}

    @_for_all_layers
    def own(self, device: torch.device) -> Tensor:
        return self._own.to(device)

    @_for_all_layers
    def groups(self, device: torch.device) -> tuple[Tensor, ...]:
        """Each prompt's slots; its rows, filled up with row 0; and each row's place among those."""
        counts, order = np.bincount(self.origins), np.argsort(self.origins, kind="stable")
        filled = np.arange(counts.max()) < counts[:, None]
        members, places = np.zeros(filled.shape, np.int64), np.empty_like(order)
        members[filled], places[order] = order, np.flatnonzero(filled)
        return tuple(to_device(x, device) for x in (np.maximum(self._prompts, 0), members, places))

    @_for_all_layers
    def slots(self, device: torch.device) -> Tensor:
        """``(rows, width)``: every slot, in the model's order."""
        if not self.shares:
            return self.own(device)
        slots, columns = self._both_parts(device)
        dump = slots.new_zeros(self.rows, self.width + 1)
        return dump.scatter_(1, torch.where(slots > 0, columns, self.width), slots)[:, :-1]

    @_for_all_layers
    def offsets(self, mask: Tensor | None, first: int, device: torch.device) -> tuple[Any, Any]:
        """What a mask over the positions from ``first`` on adds to the shared and own scores."""
        if mask is None and not (self.shares and first):
            return None, None
        added = torch.zeros(self.rows, self.width - first, device=device)
        if mask is not None:
            mask = mask[:, 0, 0]
            added += torch.where(mask, 0, _HIDDEN) if mask.dtype == torch.bool else mask
        if not self.shares:
            return None, added
        slots, columns = self._both_parts(device)
        added = added.clamp_(min=_HIDDEN).gather(1, (columns - first).clamp(min=0))
        added.masked_fill_((slots == 0) | (columns < first), _HIDDEN)
        return added.split([self._prompts.shape[1], self._own.shape[1]], 1)

    @_for_all_layers
    def _both_parts(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each row's shared and own slots side by side, and where the model sees each."""
        shared = self.groups(device)[0][to_device(self.origins, device)]
        own, lengths = self.own(device), to_device(self._own_lengths, device)[:, None]
        before, within = (torch.arange(-part.shape[1], 0, device=device) for part in (shared, own))
        columns = torch.cat([before - lengths, within.expand_as(own)], 1) + self.width
        return torch.cat([shared, own], 1), columns

    def _table(self, history: History, device: torch.device, previous: "Page | None") -> Tensor:
        """Rows that go on from the previous pass take their slots from its table."""
        new = to_device(self.nodes, device)
        past = int(self._own_lengths.max()) - self.nodes.shape[1]
        if past and previous is not None and previous.shares == self.shares:
            ends, last = previous.nodes[:, -1], history.last
            order = np.argsort(ends)
            parents = order[np.searchsorted(ends, last, sorter=order) % len(ends)]
            if (ends[parents] == last).all() and (history.lengths.all() or not self.shares):
                return torch.cat([previous._own[to_device(parents, device), -past:], new], 1)
        known = right_aligned(history.nodes) if self.shares else history.joined()
        return torch.cat([to_device(np.maximum(known, 0), device), new], 1)
