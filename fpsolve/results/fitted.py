"""The summary's rows on a fit."""

from fpsolve.results.formatting import shown
from fpsolve.results.record import Record


def fit_rows(result: Record) -> dict[str, str]:
    if not (status := result.attrs.get("fit_status")):
        return {}
    losses, names = result.fit_loss, result.stated("fit", "parameters")
    if status == "evaluated":
        rows = {"fit": f"not tried, since iterations = 1; the loss is {shown(result, 'fit_loss', 0, digits=9)}"}
    else:
        verdict = status if status == "converged" else f"NOT converged ({status})"
        course = f"{losses[0]:.6g} at first, {shown(result, 'fit_loss', -1)} after {len(losses)} iterations"
        rows = {"fit": f"{verdict}; the loss is {course}"}

    def listed(dataset: str, prefix: str = "") -> str:
        return ", ".join(f"{prefix}{name} = {shown(result, dataset, (-1, k), 7)}" for k, name in enumerate(names))

    if names and status == "evaluated":  # these are the user's own values
        rows["values"] = ", ".join(f"{n} = {x:.7g}" for n, x in zip(names, result.fit_parameters[-1], strict=True))
    elif names:
        rows["values"] = listed("fit_parameters")
    if "fit_standard_error" in result and status == "converged":
        spreads = ", ".join(
            f"{error:.2g} in {name}" for name, error in zip(names, result.fit_standard_error, strict=True)
        )
        rows["spread"] = f"the trials leave standard errors of {spreads}; the ± above is only the solver's"
    if names and status != "converged":
        rows["slopes"] = listed("fit_gradient", "∂/∂")
    return rows
