"""Which stream a draw belongs to: the place in the user's code that asked for it."""

import inspect
import linecache
import sysconfig
import zlib
from itertools import islice
from sys import _getframe
from types import CodeType, FrameType
from typing import NamedTuple

# These only pass a draw on, so the frame that called them is its site.
_GO_BETWEENS = ("rareevent.", "numpy.", "scipy.", "pandas.", "random.")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE
_SORTING_METHODS = ("permutation", "_distinct")

# A stream's number is a hash of its site. The low bits are 0, or the length of a permutation.
_LENGTH_BITS = 24


class Place(NamedTuple):
    file: str
    line: int
    code: str  # the call's source text
    called_from: str  # "file:line", if the user's own code called the function that draws


class CallSites:
    """Numbers the streams, alike in every process and after lines are added around a function.

    A site includes its caller, so that a helper which draws for two purposes gives two streams.
    """

    def __init__(self) -> None:
        self.places: dict[int, Place] = {}
        self._go_betweens: set[int] = set()
        self._codes: list[CodeType] = []  # kept alive, so that no id is used twice
        # For a function and its caller, the streams by the instruction that draws.
        self._streams: dict[tuple[int, ...], dict[int, int]] = {}
        self._last: tuple[FrameType | None, dict[int, int]] = None, {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return CallSites, ()  # ids mean nothing in another process

    def stream(self) -> int:
        """That of the draw being made, when called by a source. It is odd for a permutation."""
        frame, (last, streams) = _getframe(3), self._last
        if frame is not last:
            while id(frame.f_code) in self._go_betweens:
                frame = frame.f_back  # type: ignore[assignment]
            if frame is not last:
                self._last = frame, (streams := self._streams_of(frame))
        return streams.get(frame.f_lasti) or self._add(_getframe(2))

    def _streams_of(self, frame: FrameType) -> dict[int, int]:
        caller = _caller(frame)
        key = (
            (id(frame.f_code), id(caller.f_code), caller.f_lasti) if caller else (id(frame.f_code),)
        )
        if key not in self._streams:
            self._streams.setdefault(key, {})
            self._codes += frame.f_code, (caller or frame).f_code
        return self._streams[key]

    def _add(self, frame: FrameType) -> int:
        sorts = False
        while _is_go_between(frame) and frame.f_back and not _is_runner(frame):
            sorts |= frame.f_code.co_name in _SORTING_METHODS
            self._go_betweens.add(id(frame.f_code))
            self._codes.append(frame.f_code)
            frame = frame.f_back
        caller = _caller(frame)
        name = _name(frame) + (_name(caller) if caller and not _is_go_between(caller) else "")
        stream = (zlib.crc32(name.encode(errors="replace")) + 1) << _LENGTH_BITS
        self.places.setdefault(stream, _place(frame))
        self._streams_of(frame)[frame.f_lasti] = stream + sorts
        return stream + sorts


def permutation_length(stream: int) -> int:
    """The items that each of the stream's calls puts in order, or 0."""
    return stream % (1 << _LENGTH_BITS)


def _caller(frame: FrameType) -> FrameType | None:
    """A generator has none, since any code may resume it."""
    return None if frame.f_code.co_flags & _RESUMABLE else frame.f_back


def _is_go_between(frame: FrameType) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(_GO_BETWEENS)


def _is_runner(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "rareevent.simulation.program"


def _is_users(frame: FrameType) -> bool:
    return not (_is_go_between(frame) or frame.f_code.co_filename.startswith(_INSTALLED))


def _span(frame: FrameType) -> tuple[int, int, int, int | None]:
    """The call's lines and columns. Its instruction changes as Python specialises the code."""
    positions = islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    first, last, start, end = next(positions)
    return first or 0, last or 0, start or 0, end


def _name(frame: FrameType) -> str:
    first, _, start, end = _span(frame)
    return f"{frame.f_code.co_qualname}:{first - frame.f_code.co_firstlineno}:{start}:{end} "


def _place(site: FrameType) -> Place:
    """The first frame in the user's own files, or the site if the whole simulator is installed."""
    frame = site
    while not _is_users(frame) and frame.f_back and not _is_runner(frame):
        frame = frame.f_back
    frame = frame if _is_users(frame) else site
    file, (first, last, start, end) = frame.f_code.co_filename, _span(frame)
    text = linecache.getline(file, first).encode()[start : end if first == last else None]
    caller, called_from = _caller(frame), ""
    if (
        caller
        and _is_users(caller)
        and (caller.f_code.co_filename, caller.f_lineno) != (file, first)
    ):
        called_from = f"{caller.f_code.co_filename}:{caller.f_lineno}"
    return Place(file, first, text.decode(errors="replace").strip(), called_from)
