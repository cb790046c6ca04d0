"""What states, tables, coordinates, patches and moving walls can be combined with, and why not with the rest."""

from fpsolve.config.case_options import CaseOptions
from fpsolve.config.options import is_free_name
from fpsolve.config.states import MAX_STATES
from fpsolve.errors import InputError, suggestion
from fpsolve.mesh.space import INSIDE
from fpsolve.terms.terms import Terms


def check_names(case: CaseOptions) -> None:
    """Those of states and tables stand in formulas, beside the axes and the parameters."""
    if len(case.states) > MAX_STATES:
        raise InputError(f"a case has at most {MAX_STATES} states, not {len(case.states)}", "states")
    taken = dict.fromkeys(case.space.names, "an axis") | dict.fromkeys(case.parameters, "a parameter")
    for table, names in (("tables", case.tables), ("states", case.states)):
        for name in names:
            if name in taken:
                raise InputError(f"{taken[name]} has this name too", f"{table}.{name}")
            if not is_free_name(name) or name == "p":
                raise InputError("this name is taken, or cannot stand in a formula", f"{table}.{name}")
            taken[name] = "a table"
    used = {f"switching.{origin}": origin for origin in case.switching}
    used |= {f"switching.{origin}.{goal}": goal for origin, goals in case.switching.items() for goal in goals}
    used |= {f"{key}.shares.{name}": name for key, end, _ in case.stated_ends for name in end.shares or ()}
    if case.analysis.reference:
        used |= {f"analysis.reference.shares.{name}": name for name in case.analysis.reference.shares or ()}
    for key, name in used.items():
        if name not in case.states:
            raise InputError(
                f"no state has this name; {suggestion(name, case.states) if case.states else 'give [states]'}", key
            )
    for name in (name for name, goals in case.switching.items() if name in goals):
        raise InputError("a state cannot switch to itself", f"switching.{name}.{name}")


def check_model(case: CaseOptions) -> None:
    for name, part in case.parts.items():
        with case.states[name].located(name):
            _check_one_state(part)
            if part.terms.flux.velocity_axes:
                raise InputError(
                    "is in phase space, whose walls and velocity cut cannot stand beside states", "equation"
                )
        for side, stated in case.states[name].boundary.items():
            for each in (stated, case.boundary.get(side, ())):
                if any(patch.at is not None for patch in (each if isinstance(each, tuple) else (each,))):
                    raise InputError("cannot differ on a side that has `at`", f"states.{name}.boundary.{side}")
    if not case.states:
        _check_one_state(case)
    if case.analysis.eigenvalues:
        for term in (term for term in case.terms.reinjections if term.delay):
            cause = (
                f"with the delay at {term.outlet.key} they are no eigenvalues of a generator; leave out one of the two"
            )
            raise InputError(cause, "analysis.eigenvalues")
    if case.infinite_axes:
        obstacles = {"a side with `at`": case.terms.walls, "a reaction": case.terms.reactions, "states": case.states}
        for what in (what for what, is_there in obstacles.items() if is_there):
            key = f"grid.{case.infinite_axes[0]}.range"
            raise InputError(f"must be finite beside {what}, since the search for a cut cannot follow that", key)


def _check_one_state(case: CaseOptions) -> None:
    terms = case.terms
    if terms.flux.velocity_axes:
        _check_phase_space(terms)
    if case.grid.coordinates:
        _check_coordinates(case)
    for term in terms.boundaries:
        if term.boundary is INSIDE and case.inside is None:
            raise InputError("is the edge of grid.inside, which the case does not have", term.key)
        if case.mesh and term.is_dirichlet and term.where and term.where.depends_on_time:
            raise InputError(
                "cannot depend on t on a mesh, where it decides which vertices are unknowns", term.where.key
            )


def _check_phase_space(terms: Terms) -> None:
    for wall in (wall for wall in terms.walls if not wall.is_autonomous):
        raise InputError("cannot move in phase space, where it would change the velocities that it reverses", wall.key)
    for term in terms.boundaries:
        if term.boundary is INSIDE or (term.where and term.boundary.axis in terms.flux.velocity_axes):
            raise InputError("in phase space, a condition on the positions must hold on a whole side", term.key)


def _check_coordinates(case: CaseOptions) -> None:
    flux, lattice = case.terms.flux, case.lattice
    if flux.velocity_axes:
        raise InputError("needs Cartesian axes, in which there are no centrifugal forces", "equation.velocities")
    if flux.is_coupled:
        cause = "can have no entries off its diagonal in curvilinear coordinates; use Cartesian axes or a mesh"
        raise InputError(cause, f"equation.{flux.tensor_key}")
    moved = {wall.side for wall in case.terms.walls}
    for term in case.terms.boundaries:
        if term.boundary.side and term.boundary not in moved and not lattice.boundary_faces(term.boundary)[1].any():
            raise InputError(
                "is an origin, an axis or a pole, which has no area; start the range farther out", term.key
            )
