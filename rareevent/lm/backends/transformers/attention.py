"""A step of attention over a paged cache, which reads each prompt once for all its rows."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rareevent.lm.backends.cpu.attention import attend_in_slots
from rareevent.lm.backends.cpu.products import SUITS_THIS_CPU
from rareevent.lm.backends.cpu.prompt_attention import attend_to_prompts
from rareevent.lm.backends.cpu.switch import kernels_serve
from rareevent.lm.backends.transformers.page import Page


def gather(store: Tensor, slots: Tensor) -> Tensor:
    """``(rows, heads, positions, head size)`` states from their ``(rows, positions)`` slots."""
    return store.index_select(0, slots.reshape(-1)).unflatten(0, slots.shape).transpose(1, 2)


class SlotStates:
    """Keys or values that stay in their slots for plain attention; all else gathers them.

    The layer sees the page's positions from ``first`` on.
    """

    def __init__(self, store: Tensor, page: Page, first: int) -> None:
        self._store, self._page, self._first = store, page, first
        self.shape = torch.Size((page.rows, store.shape[1], page.width - first, store.shape[2]))
        self.dtype, self.device = store.dtype, store.device

    @cached_property
    def _gathered(self) -> Tensor:
        return gather(self._store, self._page.slots(self.device)[:, self._first :])

    def to(self, *args: Any, **kwargs: Any) -> Any:
        stays = args in [(self.device,), (self.dtype,)] and not kwargs
        return self if stays else self._gathered.to(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._gathered, name)

    def __getitem__(self, index: Any) -> Tensor:
        return self._gathered[index]

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.functional.scaled_dot_product_attention:
            result = _attend(*args, **kwargs)
            if result is not None:
                return result
        args, kwargs = tree_map_only(cls, lambda states: states._gathered, (args, kwargs))
        return function(*args, **kwargs)


def _attend(
    query: Tensor,
    key: Any,
    value: Any,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """torch's attention, where all of a row's queries see the same positions; otherwise None."""
    if not (isinstance(key, SlotStates) and isinstance(value, SlotStates)):
        return None
    if dropout_p or is_causal or query.ndim != 4 or key.shape[:3] != value.shape[:3]:
        return None
    if attn_mask is not None and attn_mask.shape[1:] != (1, 1, key.shape[2]):
        return None
    page, stores, compiled = key._page, (key._store, value._store), kernels_serve(key._store)
    if not (compiled or page.shares):
        return None
    scale = query.shape[3] ** -0.5 if scale is None else scale
    queries = query.reshape(page.rows, key.shape[1], -1, query.shape[3])
    shared_offsets, offsets = page.offsets(attn_mask, key._first, key.device)
    slots = page.own(key.device)[:, 0 if page.shares else key._first :]
    if compiled:
        result, log_totals = attend_in_slots(queries, *stores, slots, offsets, scale)
    else:
        offsets = None if offsets is None else offsets[:, None, None]
        result, log_totals = _attend_to(queries[:, :, None], stores, slots, offsets, scale)
        result, log_totals = result[:, :, 0], log_totals[:, :, 0]
    if page.shares:
        prompt_part, prompt_totals = _attend_to_prompts(
            queries, stores, page, shared_offsets, scale
        )
        result = result.lerp_(prompt_part, (prompt_totals - log_totals).sigmoid_())
    return result.to(query.dtype).reshape(*query.shape[:3], -1)


def _attend_to_prompts(
    queries: Tensor, stores: tuple[Tensor, Tensor], page: Page, offsets: Tensor | None, scale: float
) -> tuple[Tensor, ...]:
    slots, members, places = page.groups(queries.device)
    if SUITS_THIS_CPU and kernels_serve(stores[0]):
        return attend_to_prompts(queries, stores, slots, page.origins, offsets, scale)
    offsets = None if offsets is None else offsets[members][:, None]
    parts = _attend_to(queries[members].transpose(1, 2), stores, slots, offsets, scale)
    return tuple(part.transpose(1, 2).flatten(0, 1)[places] for part in parts)


def _attend_to(
    queries: Tensor,
    stores: tuple[Tensor, Tensor],
    slots: Tensor,
    offsets: Tensor | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """Attention over a part of the positions, and the log of the weight that the part holds.

    ``queries`` is ``(groups, heads, rows, queries, size)``, and a group shares its row of slots.
    """
    keys, values = (gather(store, slots) for store in stores)
    precise = torch.promote_types(keys.dtype, torch.float32)  # as in the fused kernels
    scores = (queries.flatten(2, 3).to(precise) * scale) @ keys.to(precise).transpose(2, 3)
    if offsets is not None:
        scores.unflatten(2, queries.shape[2:4]).add_(offsets[..., None, :])
    tops = scores.amax(3, keepdim=True)
    weights = scores.softmax(3)
    # The largest weight is exp(top) over the total, which spares a second pass of exp.
    log_totals = tops - weights.amax(3, keepdim=True).log()
    result = (weights.to(values.dtype) @ values).to(precise)
    return result.unflatten(2, queries.shape[2:4]), log_totals.unflatten(2, queries.shape[2:4])
