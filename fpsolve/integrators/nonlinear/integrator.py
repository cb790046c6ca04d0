"""Steps in time for a nonlinear flow, each by RKC or by a Rosenbrock method, whichever costs less.

Together they are of second order, and stable at any stiffness. A step's error is held to a share of how far it moves
the mass, so a small disturbance grows at the right rate. The share follows the grid's own error, and so comparing grids
measures both. No step is taken that raises the free energy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.nonlinear.active_box import ActiveBox
from fpsolve.discretisation.nonlinear.scheme import FlowState, NonlinearScheme
from fpsolve.errors import SolverError
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.controller import ControllerState, ErrorControl, Integrator, Step
from fpsolve.integrators.exponential.driver import l1_norm
from fpsolve.integrators.nonlinear import metastable, rkc
from fpsolve.integrators.nonlinear.blow_up import BlowUpDetector, Peaks, require_well_posed, require_well_posed_start
from fpsolve.integrators.nonlinear.linearisation import Linearisation, LinearisationPoint, roughness
from fpsolve.integrators.nonlinear.rosenbrock import implicit_solver, rosenbrock_step
from fpsolve.integrators.state import MassesAt, SolverState
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import elementwise, in_ranges, in_slabs, scale

_ENERGY_ROUND_OFF = 2e-14
_TOLERANCE_PER_ROUGHNESS, _LOOSEST, _TIGHTEST = 0.4, 5e-3, 1e-9
_ROUND_OFF = 1e-13  # of the mass
_STALE = 0.08  # of the mass may move before an explicit step linearises again
_MOST_LEAKED = 1e-3  # of the mass, unseen
_FORECAST_INTERVAL = 20_000  # steps between forecasts of how many are left


@dataclass(eq=False)
class FlowHistory(SolverState):
    """What the steps so far have shown. A speed is the mass moved per unit time."""

    lowest_energy: float
    speed: float
    top_speed: float  # since it last rose
    moved: float = 0.0  # since the last linearisation
    error: float = 0.0  # of the steps that frames have cut short, since those are alike on every grid
    summed_error: float = 0.0
    lag: float = 0.0  # the same errors, as a shift in time
    steps: int = 0
    last_forecast: float = 0.0  # its time
    is_at_rest: bool = False


@dataclass(eq=False)
class FlowIntegratorState(SolverState):
    controller: ControllerState
    reached: MassesAt
    linearised: LinearisationPoint
    history: FlowHistory
    peaks: Peaks


class _Attempt(NamedTuple):
    state: FlowState
    energy: float
    moved: float
    error: float


class FlowIntegrator(Integrator):
    """`state` covers only the active box round the mass. One that `seeks_limit` takes less care of the path."""

    error_control = ErrorControl(order=2, greatest_ratio=1.5, greatest_growth=5, remembers=False)
    _gth: GTHSolver | None

    def __init__(
        self,
        scheme: NonlinearScheme,
        start: Array,
        breakpoints: Breakpoints,
        since: FlowIntegratorState | None = None,
        *,
        seeks_limit: bool = False,
        detects_blow_up: bool = False,
    ) -> None:
        super().__init__(breakpoints, since.controller if since else None)
        self._whole, self._terms, self._seeks_limit = scheme, scheme.terms, seeks_limit
        require_well_posed_start(scheme, first := scheme.at(start, 0.0))
        self._mobility_scale = 0.0 if first.mobility is None else float(first.mobility.max())
        self._detector = BlowUpDetector(scheme, first, since.peaks if since else None, is_on=detects_blow_up)
        if since:  # it linearises where it last did, so that the same steps follow
            point, self.history = since.linearised, replace(since.history)
            box = ActiveBox(scheme, point.bounds)
            self._enter(box, box.expand(point.masses), point.time, point.eigenvector)
            self.state = self._scheme.at(since.reached.masses, since.reached.now)
        else:
            self._enter(ActiveBox(scheme).fitted(start), start, 0.0)
            speed = float(np.abs(self.state.change).sum())
            self.history = FlowHistory(self.state.free_energy().total, speed, speed)
            self.controller.next_step = 1 / self._linear.spectral_radius

    @property
    def masses(self) -> Array:
        """In all the cells."""
        return self._box.expand(self.state.masses)

    @property
    def is_at_rest(self) -> bool:
        return self.history.is_at_rest

    def saved(self) -> FlowIntegratorState:
        reached, history = MassesAt(self.state.time, self.state.masses), replace(self.history)
        return FlowIntegratorState(self.controller.state, reached, self._linearised, history, self._detector.peaks)

    def steps(self, end: float) -> Iterator[Step]:
        for step in super().steps(end):
            self._require_progress(end)
            self._detector.inspect(self._scheme, self.state)
            yield step
        if self.is_at_rest and metastable.is_metastable(self._scheme, self.state):
            self._pass_barriers(end)

    def propose(self, end: float) -> Step:
        step = self._cheaper_step(end)
        if not self._terms.is_autonomous and self.now == step.piece[0]:  # the coefficients may have jumped
            self.state = self._scheme.at(self.state.masses, self.controller.time_within(step, 0))
        stale = 0 if self._is_implicit or self.controller.rejections else _STALE
        if self._terms.is_autonomous and self.history.moved <= stale:
            return step
        if (box := self._box.fitted(self.state.masses)) is self._box:
            self._linearise(self._linear.eigenvector)
        else:
            self._enter(box, self.masses, self.state.time)
        self.history.moved = 0.0
        return self._cheaper_step(end)

    @np.errstate(all="ignore")
    def attempt(self, step: Step) -> float:
        scheme, state, linear, trend = self._scheme, self.state, self._linear, None
        if scheme.energy.interaction and not self._is_implicit and self._can_extrapolate(step.length):
            trend = scheme.energy.interaction(step.length * scheme.mass * state.change)

        def change(masses: Array, share: float) -> Array:
            convolution = None
            if trend is not None and state.convolution is not None:
                convolution = elementwise(lambda now, rise: now + share * rise, state.convolution, trend)
            return scheme.at(masses, self.controller.time_within(step, share), convolution=convolution).change

        if self._is_implicit:
            self._gth = GTHSolver(linear.jacobian.local, like=self._gth)
            solver_for = partial(implicit_solver, scheme, linear.jacobian, self._gth)
            shift, errors = rosenbrock_step(state, change, step.length, solver_for)
        else:
            shift = rkc.rkc_step(state, change, step.length, rkc.stages_for(step.length, linear.spectral_radius))
        # What falls below 0 is put right, and counts in full towards the step's error.
        masses = elementwise(lambda old, own: np.maximum(old + own, 0), state.masses, shift)
        scale(masses, self._totals / np.maximum(scheme.domain.region_totals(masses), 1e-300))
        reached = scheme.at(masses, self.controller.time_within(step, 1))
        if not self._is_implicit:
            errors = rkc.rkc_error(state.change, reached.change, shift, step.length)
        put_right = in_slabs(lambda new, old, own: np.abs(new - old - own).sum(), masses, state.masses, shift)
        error = self._undamped_error(errors, step.length) + float(sum(put_right))
        (energy, energy_scale), moved = reached.free_energy(), l1_norm(shift, len(shift))
        self._attempted = _Attempt(reached, energy, moved, error)
        round_off = _ROUND_OFF if self._is_implicit else _ROUND_OFF + min(step.length * linear.round_off, 1e-8)
        if not math.isfinite(energy):
            return math.nan
        if not (ratio := error / (self._tolerance() * moved + round_off)) <= self.error_control.greatest_ratio:
            return ratio
        if not self._is_admissible(reached, energy - _ENERGY_ROUND_OFF * energy_scale):
            return math.nan
        self._is_cut = step.length < 0.7 * self.controller.next_step and 2.5 * step.length > self.interval
        return ratio if moved > round_off else 0.0  # which then tells nothing of a longer step

    def accept(self, step: Step) -> None:
        (self.state, energy, moved, error), history = self._attempted, self.history
        speed, is_autonomous = moved / step.length, self._terms.is_autonomous
        history.lowest_energy = min(history.lowest_energy, energy)
        history.moved += moved + 1e-3
        history.speed, history.top_speed = speed, history.top_speed if speed < history.speed else speed
        if self._is_cut:
            history.summed_error += error
            history.lag += error / (speed + 1e-300)
        # An error is mostly a lag in time, which matters less as the flow slows down.
        history.error = min(history.summed_error, history.lag * speed) if is_autonomous else history.summed_error
        if moved < 1e-10 and is_autonomous:
            history.is_at_rest = step.length * self._linear.spectral_radius > 1e14 or self._is_balanced()
        if self._seeks_limit and step.length * self._linear.mean_rate > 1e10 and metastable.has_one_limit(self._scheme):
            history.is_at_rest = True

    def _enter(self, box: ActiveBox, masses: Array, time: float, eigenvector: Array | None = None) -> None:
        self._box, self._scheme, masses = box, box.scheme, box.crop(masses)
        self.state, self._totals = box.scheme.at(masses, time), box.scheme.domain.region_totals(masses)
        self._gth = None
        self._linearise(eigenvector)

    def _linearise(self, eigenvector: Array | None) -> None:
        scheme, state = self._scheme, self.state
        require_well_posed(scheme, state)
        self._linearised = LinearisationPoint(state.time, state.masses, self._box.bounds, eigenvector)
        self._linear = Linearisation(scheme, state, eigenvector)
        tolerance = _TOLERANCE_PER_ROUGHNESS * roughness(scheme, state.masses, self._whole.domain.volumes.sum())
        tolerance = max(tolerance, 0.01 / max(self._whole.space.extent) ** 2, _TIGHTEST)
        self._least_tolerance = max(math.sqrt(tolerance), tolerance) if self._seeks_limit else tolerance

    def _tolerance(self) -> float:
        """The error that is allowed, as a share of the mass moved. It is looser while the flow dies down."""
        slowing = self.history.top_speed / (self.history.speed + 1e-300)
        return min(self._least_tolerance * math.sqrt(slowing + 1e-300), _LOOSEST)

    def _cheaper_step(self, end: float) -> Step:
        """An explicit step or a longer implicit one, whichever costs less per unit time. It sets `_is_implicit`."""
        controller, linear, space, longest = self.controller, self._linear, self._scheme.space, math.inf
        if not self._terms.is_autonomous:
            longest = (controller.piece[1] - controller.piece[0]) / 3
        usual = min(longest, controller.next_step)
        if not (self._terms.flux.has_noise or self._seeks_limit) and self.interval > 12 * usual:
            # The ripples from a front, which `_undamped_error` lets pass, must die before a frame.
            longest = min(longest, max((min(end, controller.piece[1]) - self.now) / 3, 0.3 * usual))
        stable = min(rkc.longest_step(linear.spectral_radius), 1 / (linear.jacobian.advection_rate or 1e-300))
        long, short = (controller.propose(end, 1.05 * each) for each in (longest, min(longest, stable)))
        has_fft, stages = bool(self._scheme.energy.interaction), rkc.stages_for(short.length, linear.spectral_radius)
        local = 5e-5 + 3e-9 * space.size * space.ndim  # seconds per evaluation, without W∗P
        each = local + (3e-5 + 1e-8 * space.size * 2**space.ndim if has_fft else 0)
        explicit = 4 * each + stages * (local if self._can_extrapolate(short.length) else each)
        explicit *= long.length / short.length
        self._is_implicit = False
        if explicit >= 20 * each:
            self._gth = self._gth or GTHSolver(linear.jacobian.local)
            factorisations, evaluations, vectors = (3.5, 39, 35) if has_fft else (1.5, 14, 0)
            implicit = factorisations * self._gth.seconds + evaluations * each
            self._is_implicit = implicit < explicit and self._gth.fits(vectors)
        return long if self._is_implicit else short

    def _can_extrapolate(self, length: float) -> bool:
        """Whether W∗P changes so slowly that an explicit step may take it to go on in a straight line."""
        return length * self._linear.nonlocal_radius < 0.2 and rkc.stages_for(length, self._linear.spectral_radius) > 3

    def _undamped_error(self, errors: Array, length: float) -> float:
        """The L1 norm, less what diffusion evens out within a few steps. At a front that is nearly all."""
        space = self._scheme.space
        reach = min(3 * math.sqrt(length * self._linear.mean_rate), max(self._whole.space.extent) / 8)
        reach = min(reach, 8) if self._is_implicit else reach  # whose errors come smoothed already
        if reach >= 2 and space.kind == "grid":  # where cells that are near in number are near in space
            rows, starts = errors.reshape(-1, space.shape[-1]), [np.arange(0, n, int(reach)) for n in space.shape]
            sums = in_ranges(lambda some: np.add.reduceat(rows[some], starts[-1], 1), *rows.shape)
            errors = np.concatenate(sums).reshape(*space.shape[:-1], -1)
            for axis in reversed(range(space.ndim - 1)):
                errors = np.add.reduceat(errors, starts[axis], axis)
        return l1_norm(errors.ravel(), errors.size)

    def _is_admissible(self, reached: FlowState, energy: float) -> bool:
        """Whether the free energy has not risen, and the density has met neither the box nor the mobility's cap."""
        if self._box.holds_back(reached.masses):
            return False
        if reached.mobility is not None and self._terms.is_autonomous:
            assert self.state.mobility is not None
            least = np.minimum(self.state.mobility, 0) - 1e-12 * self._mobility_scale
            if (reached.mobility < least).any():
                return False
        return not (self._terms.is_gradient_flow and energy > self.history.lowest_energy)

    def _is_balanced(self) -> bool:
        """Whether the flows to and fro cancel on every face, however faint."""
        jacobian = self._linear.jacobian
        noise = 1e-12 * jacobian.local.face_flows(self.state.masses)[1] + 100 * jacobian.round_off
        return bool((np.abs(self._scheme.flux(self.state)) <= noise + 1e-17 * noise.max()).all())

    def _pass_barriers(self, end: float) -> None:
        """From a metastable state: to the true limit, or else to the `end` if next to nothing crosses until then."""
        if self._seeks_limit:
            self.state = self._scheme.at(metastable.true_limit(self._scheme, self.state), self.state.time)
            return
        self.history.error += 2 * metastable.leak_rate(self._scheme, self.state) * (end - self.now)
        self.controller.now = end
        if self.history.error > _MOST_LEAKED:
            raise SolverError(f"by t = {end:.6g} mass crosses a barrier, too slowly for the steps to follow", "time")

    def _require_progress(self, end: float) -> None:
        history = self.history
        history.steps += 1
        if history.steps % _FORECAST_INTERVAL == 0:
            covered, history.last_forecast = self.now - history.last_forecast, self.now
            if covered < 0.9 * self.now and covered < 1e-3 * (end - self.now):
                goal = "rest" if self._seeks_limit else f"t = {end:.6g}"
                raise SolverError(f"the flow would take millions of steps from t = {self.now:.6g} to {goal}")
