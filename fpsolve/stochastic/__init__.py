"""Sample paths of the stochastic differential equation behind an equation on a grid or a mesh.

`langevin` takes steps of weak order 2, by the stochastic Heun method and Platen's scheme. `runge_kutta` follows paths
without noise, and those of the `probability_flow` ODE. `clouds` chooses between them. A step meets the walls of a
grid in `brownian_bridge`, and those of a mesh in `billiard`.
"""
