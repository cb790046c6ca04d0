"""A velocity b(t, x, u) at fixed parameters u, with the derivatives that paths and adjoints need."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.derivatives import derivative
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.paths.arguments import Parameters, parts, returned
from fpsolve.paths.differences import NOISE, WIDENING, best_step, moved, slope, slopes, steps_for
from fpsolve.paths.program import Program

Samples = Sequence[tuple[float, Array]]  # the points at a few times


@dataclass(frozen=True)
class Velocity:
    """A function b(t, x, u) of points (point, axis), with any of its derivatives. Differences stand in for the rest.

    - `divergence(t, x, u)` gives ∇·b at each point.
    - `jvp(t, x, u, v)` gives (∇ₓb) v.
    - `vjp(t, x, u, p)` gives the gradients of Σ p·b in x and in u.
    - `divergence_vjp(t, x, u, a)` gives the same for Σ a ∇·b.

    With no parameters, each function lacks u, and returns the part for x alone.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    divergence: Callable[..., Any] | None = None
    jvp: Callable[..., Any] | None = None
    vjp: Callable[..., Any] | None = None
    divergence_vjp: Callable[..., Any] | None = None


class Field(ABC):
    """Points are (point, axis). A pull is the gradients in x and in u of a weighted sum over the points."""

    parameters: Parameters
    stretch = 1.0  # of the steps of any differences

    @abstractmethod
    def __call__(self, t: float, x: Array) -> Array: ...

    @abstractmethod
    def velocity(self, t: float, x: Array, u: Array) -> Array:
        """At other parameters."""

    @abstractmethod
    def divergence(self, t: float, x: Array) -> Array: ...

    @abstractmethod
    def probed(self, t: float, x: Array, probes: Array) -> Array:
        """ξᵀ(∇ₓb)ξ as (probe, point), for signs ξ (probe, axis, point)."""

    @abstractmethod
    def pull(self, t: float, x: Array, p: Array, a: Array | None) -> tuple[Array, Array]:
        """Of Σ p·b + a ∇·b."""

    def noise(self, *, of_divergence: bool = False) -> float:
        """The relative error of first derivatives, or of the divergence's."""
        return 0.0

    def blur(self) -> Array | None:
        """The width along each axis over which the divergence is averaged, if it is differenced."""
        return None


def parse(text: Any, known: Sequence[str]) -> Formula:
    if not isinstance(text, str | int | float):
        raise InputError("must be a formula")
    formula = Formula(str(text))
    formula.require_variables(dict.fromkeys([*known, "t"]))
    return formula


class FormulaField(Field):
    def __init__(self, formulas: Mapping[str, Any], parameters: Parameters) -> None:
        if parameters.are_given and (parameters.names is None or any(parameters.shapes)):
            raise InputError("formulas need a dictionary with one number for each name", "parameters")
        self.parameters, self.axes = parameters, list(formulas)
        self.names = [*self.axes, *(parameters.names or ())]
        for name in self.names:
            if not _is_free(name) or (name in self.axes and name in (parameters.names or ())):
                raise InputError(f"{name!r} cannot name an axis or a parameter: it is taken, or is no name", "velocity")
        self._formulas = []
        for axis, text in formulas.items():
            with located(f"velocity.{axis}"):
                self._formulas.append(parse(text, self.names))

    def program(self, formulas: Sequence[Formula], *more: str) -> Program:
        """To be called with the time, the axes, and these further variables."""
        constants = dict(zip(self.parameters.names or (), self.parameters.values, strict=True))
        return Program(formulas, ["t", *self.axes, *more], constants)

    @cached_property
    def _diagonal(self) -> list[Formula]:
        return [derivative(formula, axis) for formula, axis in zip(self._formulas, self.axes, strict=True)]

    @cached_property
    def _velocity(self) -> Program:
        return self.program(self._formulas)

    @cached_property
    def _divergence(self) -> Program:
        return self.program(self._diagonal)

    def _slopes(self, formulas: Sequence[Formula]) -> tuple[list[tuple[int, int]], Program]:
        """Each formula's slope in each name that it has, with the places of the two."""
        names = self.names
        places = [(i, j) for i, each in enumerate(formulas) for j, name in enumerate(names) if name in each.variables]
        return places, self.program([derivative(formulas[i], names[j]) for i, j in places])

    @cached_property
    def _jacobian(self) -> tuple[list[tuple[int, int]], Program]:
        return self._slopes(self._formulas)

    @cached_property
    def _jacobian_with_diagonal(self) -> tuple[list[tuple[int, int]], Program]:
        return self._slopes(self._formulas + self._diagonal)

    def __call__(self, t: float, x: Array) -> Array:
        found = np.empty_like(x)
        for axis, values in enumerate(self._velocity(t, *x.T)):
            found[:, axis] = values
        return found

    def velocity(self, t: float, x: Array, u: Array) -> Array:
        variables = {"t": t, **dict(zip(self.names, [*x.T, *u], strict=True))}
        return np.column_stack([np.broadcast_to(formula(variables), len(x)) for formula in self._formulas])

    def divergence(self, t: float, x: Array) -> Array:
        return sum(self._divergence(t, *x.T), np.zeros(len(x)))

    def probed(self, t: float, x: Array, probes: Array) -> Array:
        (places, program), found = self._jacobian, np.zeros((len(probes), len(x)))
        for (row, name), values in zip(places, program(t, *x.T), strict=True):
            if name < len(self.axes):
                found += probes[:, row] * probes[:, name] * values
        return found

    def pull(self, t: float, x: Array, p: Array, a: Array | None) -> tuple[Array, Array]:
        (places, program), axes = self._jacobian if a is None else self._jacobian_with_diagonal, len(self.axes)
        weights, in_x, in_u = [*p.T, *[a] * axes], np.zeros((axes, len(x))), np.zeros(len(self.names) - axes)
        for (row, name), values in zip(places, program(t, *x.T), strict=True):
            if name < axes:
                in_x[name] += weights[row] * values
            else:
                in_u[name - axes] += (weights[row] * values).sum()
        return in_x.T, in_u


def _is_free(name: Any) -> bool:
    try:
        return isinstance(name, str) and name not in ("t", "log_density") and Formula(name).variables == {name}
    except InputError:
        return False


class FunctionField(Field):
    """`survey` gives points along the paths, on which the steps of differences are tried when first needed."""

    survey: Callable[[], Samples]

    def __init__(self, velocity: Velocity, parameters: Parameters) -> None:
        self.parameters, self._u = parameters, parameters.values
        self._function = parameters.passed_to(velocity.function, "velocity")
        more = {"divergence": [], "jvp": ["v"], "vjp": ["p"], "divergence_vjp": ["a"]}
        given = {key: getattr(velocity, key) for key in more if getattr(velocity, key) is not None}
        self._given = {key: parameters.passed_to(function, key, *more[key]) for key, function in given.items()}

    def __call__(self, t: float, x: Array) -> Array:
        return self.velocity(t, x, self._u)

    def noise(self, *, of_divergence: bool = False) -> float:
        if of_divergence and not self._given.keys() & {"divergence", "jvp", "vjp", "divergence_vjp"}:
            return NOISE * WIDENING**2
        return 0.0 if self._given.keys() >= {"vjp", "divergence_vjp" if of_divergence else "vjp"} else NOISE

    def blur(self) -> Array | None:
        return None if self._given.keys() & {"divergence", "jvp", "vjp"} else 4 * self.stretch * self._x_steps

    def divergence(self, t: float, x: Array) -> Array:
        return self._divergence(t, x, self._u)

    def probed(self, t: float, x: Array, probes: Array) -> Array:
        return np.array([self._probed(t, x, probe.T.astype(float, order="C")) for probe in probes])

    def _probed(self, t: float, x: Array, probe: Array) -> Array:
        product = self._product(t, x, self._u, probe)
        if product is None:
            product = slope(lambda step: self(t, x + step * probe), self.stretch * self._probe_step)
        return np.einsum("ij,ij->i", product, probe)

    def pull(self, t: float, x: Array, p: Array, a: Array | None) -> tuple[Array, Array]:
        if "vjp" in self._given:
            in_x, in_u = self._given_pull("vjp", t, x, self._u, p)
        else:
            in_x, in_u = self._differenced_pull(lambda x, u: np.einsum("ij,ij->i", p, self.velocity(t, x, u)), x, 1)
        if a is None:
            return in_x, in_u
        more_x, more_u = self._divergence_pull(t, x, a)
        return in_x + more_x, in_u + more_u

    def velocity(self, t: float, x: Array, u: Array) -> Array:
        return returned(self._function(t, x, u), x.shape, "velocity")

    def _product(self, t: float, x: Array, u: Array, v: Array) -> Array | None:
        """The Jacobian or its transpose times v, if the user has given either."""
        if "jvp" in self._given:
            return returned(self._given["jvp"](t, x, u, v), x.shape, "jvp")
        return self._given_pull("vjp", t, x, u, v)[0] if "vjp" in self._given else None

    def _divergence(self, t: float, x: Array, u: Array, widening: float = 1) -> Array:
        if "divergence" in self._given:
            return returned(self._given["divergence"](t, x, u), x.shape[:1], "divergence")

        def diagonal(axis: int) -> Array:
            if self._given.keys() & {"jvp", "vjp"}:
                return self._product(t, x, u, moved(np.zeros_like(x), axis, 1))[:, axis]  # type: ignore[index]
            step = widening * self.stretch * self._x_steps[axis]
            return slope(lambda distance: self.velocity(t, moved(x, axis, distance), u)[:, axis], step)

        return sum(map(diagonal, range(x.shape[1])), np.zeros(len(x)))

    def _given_pull(self, key: str, t: float, x: Array, u: Array, weights: Array) -> tuple[Array, Array]:
        found = self._given[key](t, x, u, weights)
        in_x, in_u = parts(found, ["for x", "for u"], key) if self.parameters.are_given else (found, None)
        return returned(in_x, x.shape, key), self.parameters.flat(in_u, key)

    def _differenced_pull(
        self, terms: Callable[[Array, Array], Array], x: Array, widening: float
    ) -> tuple[Array, Array]:
        stretch, u = widening * self.stretch, self._u
        in_x = slopes(lambda x: terms(x, u), x, stretch * self._x_steps)
        return in_x, slopes(lambda u: terms(x, u).sum(), u, stretch * self._u_steps)

    def _divergence_pull(self, t: float, x: Array, a: Array) -> tuple[Array, Array]:
        if "divergence_vjp" in self._given:
            return self._given_pull("divergence_vjp", t, x, self._u, a)
        if "vjp" not in self._given:
            widening = 1 if self._given else WIDENING
            return self._differenced_pull(lambda x, u: a * self._divergence(t, x, u, widening), x, widening)

        # Derivatives commute, so this is the sum over i of ∂ᵢ of the pull of a bᵢ, whatever the count of parameters.
        def term(axis: int) -> Array:
            def pulled(distance: float) -> Array:
                return np.concatenate(self._given_pull("vjp", t, moved(x, axis, distance), self._u, p), axis=None)

            p = np.zeros_like(x)
            p[:, axis] = a
            return slope(pulled, self.stretch * self._x_steps[axis])

        total = sum(map(term, range(x.shape[1])), np.zeros(x.size + self._u.size))
        return total[: x.size].reshape(x.shape), total[x.size :]

    @cached_property
    def _samples(self) -> tuple[list[float], Array]:
        times, points = zip(*self.survey(), strict=True)
        return list(times), np.array(points)

    def _on_samples(self, points: Array, u: Array) -> Array:
        return np.array([self.velocity(t, x, u) for t, x in zip(self._samples[0], points, strict=True)])

    @cached_property
    def _x_steps(self) -> Array:
        return steps_for(lambda points: self._on_samples(points, self._u), self._samples[1])

    @cached_property
    def _u_steps(self) -> Array:
        return steps_for(lambda u: self._on_samples(self._samples[1], u), self._u)

    @cached_property
    def _probe_step(self) -> float:
        points = self._samples[1]
        probe = np.random.default_rng(0).choice([-1.0, 1.0], points.shape[1:])
        return best_step(lambda step: self._on_samples(points + step * probe, self._u), np.abs(points).max())
