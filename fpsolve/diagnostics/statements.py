"""What each check tests, in words: its name in print, and the theorem behind it."""

STATEMENTS = {
    "mass": ("Mass balance", "∫ P, plus all that was absorbed and less all that was produced, stays what it was."),
    "steady_balance": ("Steady balance", "In the steady state, mass leaves as fast as it enters."),
    "positivity": (
        "Positivity",
        "The maximum principle: no density, passage time or exit rate is negative, and a committor lies in [0, 1].",
    ),
    "kl_monotone": ("H-theorem", "The divergence KL(P‖q) from the steady state q never rises."),
    "pinsker": ("Pinsker's inequality", "KL bounds the distance from the steady state: ½‖P − q‖₁² ≤ KL(P‖q)."),
    "dissipation": (
        "Dissipation identity",
        "In detailed balance, KL falls at the rate of the Fisher information: d KL/dt = −β² I(P‖q).",
    ),
    "kl_decay": ("Decay of KL", "KL falls at least as fast as each of these theorems says, where it applies."),
    "bakry_emery": ("Bakry–Émery", "If ∇²φ ⪰ λ > 0 on a convex domain, then KL(t) ≤ exp(−2λt) KL(0)."),
    "holley_stroock": (
        "Holley–Stroock",
        "If φ is a λ-convex potential plus a bounded ψ, the same holds with the rate 2λ exp(−osc ψ / β²).",
    ),
    "spectral": (
        "Spectral bound",
        "With the spectral gap γ, KL(t) ≤ log(1 + exp(−2γ(t − s)) χ²(s)) for every earlier time s.",
    ),
    "claimed_rate": ("Claimed rate", "A claim to test, and no theorem: KL(t) ≤ exp(−rate · t) KL(0)."),
    "best_rate": (
        "Best rate",
        "The computed log-Sobolev constant α gives KL(t) ≤ exp(−αt) KL(0) from every start, and so from this one.",
    ),
    "first_law": ("First law", "The work done, less the heat given to the bath, is the change in the energy ∫ φP."),
    "second_law": ("Second law", "The entropy of the density and that of the bath together never fall."),
    "energy_monotone": ("Free energy", "A gradient flow runs downhill: its free energy never rises."),
    "talagrand": (
        "Talagrand's inequality",
        "If ∇²φ ⪰ λ > 0, KL bounds the cost of transport to the steady state: W₂² ≤ (2β²/λ) KL.",
    ),
    "hwi": (
        "HWI inequality",
        "If ∇²φ ⪰ λ, of either sign, distance and Fisher information bound KL: KL ≤ W₂ √I − λW₂² / (2β²).",
    ),
    "w2_contraction": (
        "Contraction of W₂",
        "If ∇²φ ⪰ λ, the distance from the steady state obeys W₂(t) ≤ exp(−λt) W₂(0).",
    ),
    "resolved": (
        "Resolution",
        "The cells suffice: each density is known to 0.3 in L1, and each rate or cost to a factor of 2.",
    ),
    "particles": (
        "Particles",
        "The particles are a sample of the density: each box holds its share of them, within Bernstein's bound.",
    ),
    "mean_of_means": (
        "Mean of the means",
        "On a convex domain, a barycentre's mean is the weighted mean of the means.",
    ),
    "endpoints": ("End points", "The path starts at the initial density and ends at the target."),
    "cost_monotone": ("Data processing", "The relative entropy of a bridge's paths so far rises from 0 to its cost."),
    "girsanov": ("Girsanov's formula", "A bridge's cost grows at the rate ∫ P u·D⁻¹u / 4, for its control u."),
    "continuity": ("Continuity equation", "The velocity b carries each frame to the next: ∂P/∂t + ∇·(Pb) = 0."),
    "constant_speed": (
        "Constant speed",
        "Benamou–Brenier: along a shortest path, the kinetic energy ∫ |b|² P equals W₂² at every time.",
    ),
}
