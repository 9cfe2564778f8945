"""The generator of ``tape`` in Numba: a subtype of NumPy's, with the common methods redefined.

A function compiled without a signature takes it as it would take a ``numpy.random.Generator``.
Every other method, and a function whose signature names NumPy's type, draws from the plain one.
"""

# mypy: disable-error-code="no-untyped-def, misc"

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_cast,
    make_attribute_wrapper,
    models,
    overload,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from rareevent.randomness.tape import position, taped, wind

PLAIN = numba.typeof(np.random.default_rng(0))
_LONGEST_SEARCH_VARIANCE = 1e4  # a count of a wider law is left to NumPy's method

# Acklam's rational approximation of the normal quantile, good to 1.2e-9 of its value.
_MIDDLE = (
    (-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.3577518672690,
     -30.66479806614716, 2.506628277459239),
    (-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972,
     -13.28068155288572, 1.0),
)  # fmt: skip
_TAIL = (
    (-7.784894002430293e-3, -0.3223964580411365, -2.400758277161838, -2.549732539343734,
     4.374664141464968, 2.938163982698783),
    (0.0, 7.784695709041462e-3, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0),
)  # fmt: skip


class TapedGenerator(types.NumPyRandomGeneratorType):
    def __init__(self) -> None:
        super().__init__("TapedGenerator")
        self.name = "TapedGenerator"

    def can_convert_to(self, _: Any, other: Any) -> Any:
        return Conversion.safe if other == PLAIN else None


TAPED = TapedGenerator()


# It holds no counted reference, since counting would cost more than a cheap step does.
@register_model(TapedGenerator)
class _Model(models.StructModel):
    def __init__(self, manager: Any, taped_type: Any) -> None:
        members = [
            ("bit_generator", manager[PLAIN].get_member_fe_type("bit_generator")),
            ("tape", types.CPointer(types.float64)),
            ("cursor", types.CPointer(types.intp)),  # the position, and the end
        ]
        super().__init__(manager, taped_type, members)


for _member in ("tape", "cursor"):
    make_attribute_wrapper(TapedGenerator, _member, _member)


@unbox(TapedGenerator)
def _never_from_python(taped_type, _, unboxer):
    """Numba builds a way in from Python for every signature, though no object has this type."""
    return NativeValue(unboxer.context.get_constant_null(taped_type), is_error=cgutils.true_bit)


@lower_cast(TapedGenerator, PLAIN)
def _to_plain(context, builder, _, __, value):
    plain = context.make_helper(builder, PLAIN)
    plain.bit_generator = context.make_helper(builder, TAPED, value).bit_generator
    return plain._getvalue()


@intrinsic
def _plain(_, rng):
    return PLAIN(PLAIN), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def _taped(_, rng, tape):
    def generate(context, builder, signature, arguments):
        made = context.make_helper(builder, TAPED)
        made.bit_generator = context.make_helper(builder, PLAIN, arguments[0]).bit_generator
        made.tape = context.make_array(tape)(context, builder, arguments[1]).data
        made.cursor = cgutils.alloca_once(builder, context.get_value_type(types.intp), size=2)
        return made._getvalue()

    return TAPED(rng, tape), generate


# Inlined, since the cursor lives on its caller's stack. The caller keeps both arguments alive.
@overload(taped, inline="always")
def _compiled_taped(rng, tape):
    def make(rng, tape):
        made = _taped(rng, tape)
        made.cursor[0] = made.cursor[1] = 0
        return made

    return make


@overload(wind)
def _compiled_wind(rng, first, count):
    def move(rng, first, count):
        rng.cursor[0], rng.cursor[1] = first, first + count

    return move


@overload(position)
def _compiled_position(rng):
    return lambda rng: rng.cursor[0]


_helper = register_jitable(error_model="numpy", forceinline=True)


@_helper
def _ratio(x, polynomials):
    a, b = polynomials
    above = ((((a[0] * x + a[1]) * x + a[2]) * x + a[3]) * x + a[4]) * x + a[5]
    return above / (((((b[0] * x + b[1]) * x + b[2]) * x + b[3]) * x + b[4]) * x + b[5])


@_helper
def _uniform(rng):
    place = rng.cursor[0]
    rng.cursor[0] = place + 1
    return rng.tape[place] if place < rng.cursor[1] else _plain(rng).random()


@_helper
def _normal(rng):
    place = rng.cursor[0]
    rng.cursor[0] = place + 1
    if place >= rng.cursor[1]:
        return _plain(rng).standard_normal()
    below = rng.tape[place]
    offset = below - 0.5
    if abs(offset) < 0.47575:
        return offset * _ratio(offset * offset, _MIDDLE)
    tail = below if offset < 0 else 1 - below
    return math.copysign(_ratio(math.sqrt(-2 * math.log(tail)), _TAIL), offset)


@_helper
def _exponential(rng):
    place = rng.cursor[0]
    rng.cursor[0] = place + 1
    if place >= rng.cursor[1]:
        return _plain(rng).standard_exponential()
    return -math.log1p(-rng.tape[place])


@register_jitable(error_model="numpy")
def _gamma(rng, shape):
    """By Marsaglia and Tsang's rejection, whose first normal draw reaches both tails."""
    if not shape > 0:
        return shape * 0.0
    base = shape + (shape < 1) - 1 / 3
    while True:
        normal = _normal(rng)
        cube = (1 + normal / math.sqrt(9 * base)) ** 3
        if cube > 0 and -_exponential(rng) < normal**2 / 2 + base * (1 - cube + math.log(cube)):
            return base * cube * (_uniform(rng) ** (1 / shape) if shape < 1 else 1.0)


@register_jitable(error_model="numpy")
def _from_the_mode(rng, mode, mass, first, fall):
    """A count whose masses go by ``(first - fall * k) / (k + 1)``, with the likeliest taken first.

    The rarest counts on both sides then lie in the uniform's upper tail.
    """
    left, low, high = _uniform(rng) - mass, mode, mode
    count, below, above = mode, mass, mass
    while left > 0:
        next_above = above * (first - fall * high) / (high + 1)
        next_below = below * low / (first - fall * (low - 1)) if low else 0.0
        if max(next_above, next_below) < 1e-17:
            break
        if next_above >= next_below:
            count = high = high + 1
            above, left = next_above, left - next_above
        else:
            count = low = low - 1
            below, left = next_below, left - next_below
    return count


@register_jitable(error_model="numpy")
def _poisson(rng, lam):
    if not 0 <= lam < _LONGEST_SEARCH_VARIANCE:
        return _plain(rng).poisson(lam)
    mode = int(lam)
    log_mass = mode * math.log(lam) - math.lgamma(mode + 1.0) - lam if mode else -lam
    return _from_the_mode(rng, mode, math.exp(log_mass), float(lam), 0.0)


@register_jitable(error_model="numpy")
def _binomial(rng, n, p):
    chance = min(p, 1 - p)
    if not (chance >= 0 and 0 <= n * chance < _LONGEST_SEARCH_VARIANCE and n < 1e7):
        return _plain(rng).binomial(n, p)
    mode, odds = int((n + 1) * chance), chance / (1 - chance)
    log_mass = n * math.log1p(-chance)
    if mode:
        log_mass += mode * math.log(odds) + math.lgamma(n + 1.0)
        log_mass -= math.lgamma(mode + 1.0) + math.lgamma(n - mode + 1.0)
    count = _from_the_mode(rng, mode, math.exp(log_mass), n * odds, odds)
    return count if p <= 0.5 else int(n) - count


@_helper
def _integer(rng, low, high):
    if not 0 < high - low <= 2**32:
        return _plain(rng).integers(low, high)
    return np.int64(low) + int(_uniform(rng) * (high - low))


@_helper
def _beta(rng, a, b):
    if min(a, b) < 0.1:  # both gammas could underflow
        return _plain(rng).beta(a, b)
    first = _gamma(rng, a)
    return first / (first + _gamma(rng, b))


@_helper
def _laplace(rng, loc, scale):
    below = max(_uniform(rng), 1e-300)
    return loc + scale * (math.log(2 * below) if below < 0.5 else -math.log(2 - 2 * below))


def _method(name: str, one: Callable[..., Any], kind: type = np.float64, **defaults: Any) -> None:
    """Define a method by one draw ``one(rng, *parameters)``; ``defaults`` name the parameters."""
    draw = _helper(one)

    def named(function: Any) -> Any:
        """Numba matches keywords by the names in a function's code."""
        code, usual = function.__code__, [each for each in defaults.values() if each is not None]
        names = "rng", *defaults, *code.co_varnames[len(defaults) + 1 :]
        function.__code__, function.__defaults__ = code.replace(co_varnames=names), (*usual, None)
        return function

    @register_jitable
    def many(rng, parameters, size):
        values = np.empty(size, kind)
        for index in range(values.size):
            values.flat[index] = draw(rng, *parameters)
        return values

    def chosen(size: Any) -> Any:
        if size is None or isinstance(size, types.NoneType | types.Omitted):
            bodies = (
                lambda rng, size: draw(rng),
                lambda rng, a, size: draw(rng, a),
                lambda rng, a, b, size: draw(rng, a, b),
            )
        else:
            bodies = (
                lambda rng, size: many(rng, (), size),
                lambda rng, a, size: many(rng, (a,), size),
                lambda rng, a, b, size: many(rng, (a, b), size),
            )
        return named(bodies[len(defaults)])

    choosers = (
        lambda rng, size: chosen(size),
        lambda rng, a, size: chosen(size),
        lambda rng, a, b, size: chosen(size),
    )
    overload_method(TapedGenerator, name)(named(choosers[len(defaults)]))


_method("random", lambda rng: _uniform(rng))
_method("uniform", lambda rng, a, b: a + (b - a) * _uniform(rng), low=0.0, high=1.0)
_method("integers", lambda rng, a, b: _integer(rng, a, b), np.int64, low=None, high=None)
_method("standard_normal", lambda rng: _normal(rng))
_method("normal", lambda rng, a, b: a + b * _normal(rng), loc=0.0, scale=1.0)
_method("lognormal", lambda rng, a, b: math.exp(a + b * _normal(rng)), mean=0.0, sigma=1.0)
_method("standard_exponential", lambda rng: _exponential(rng))
_method("exponential", lambda rng, a: a * _exponential(rng), scale=1.0)
_method("pareto", lambda rng, a: math.expm1(_exponential(rng) / a), a=None)
_method("weibull", lambda rng, a: _exponential(rng) ** (1 / a) if a else 0.0, a=None)
_method("rayleigh", lambda rng, a: a * math.sqrt(2 * _exponential(rng)), scale=1.0)
_method("laplace", lambda rng, a, b: _laplace(rng, a, b), loc=0.0, scale=1.0)
_method(
    "logistic",
    lambda rng, a, b: a + b * math.log(math.expm1(_exponential(rng))),
    loc=0.0,
    scale=1.0,
)
_method("standard_cauchy", lambda rng: math.tan(math.pi * (_uniform(rng) - 0.5)))
_method("standard_gamma", lambda rng, a: _gamma(rng, a), shape=None)
_method("gamma", lambda rng, a, b: b * _gamma(rng, a), shape=None, scale=1.0)
_method("chisquare", lambda rng, a: 2 * _gamma(rng, a / 2), df=None)
_method("beta", lambda rng, a, b: _beta(rng, a, b), a=None, b=None)
_method("standard_t", lambda rng, a: _normal(rng) * math.sqrt(a / 2 / _gamma(rng, a / 2)), df=None)
_method("poisson", lambda rng, a: _poisson(rng, a), np.int64, lam=1.0)
_method("binomial", lambda rng, a, b: _binomial(rng, a, b), np.int64, n=None, p=None)
_method(
    "negative_binomial",
    lambda rng, a, b: _poisson(rng, _gamma(rng, a) * (1 - b) / b),
    np.int64,
    n=None,
    p=None,
)
_method(
    "geometric",
    lambda rng, a: 1 + int(min(_exponential(rng) / -math.log1p(-a), 9e18)),
    np.int64,
    p=None,
)
