"""The bundled example cases, installed as `fpsolve.cases`."""
