"""The paper: from a picture's regions to a named model, and from that to its reasons.

Read `regions`, `model`, `losses`, `selection`, `discovery`, `training` (Equation 1), `naming`,
`explanation` and `boxes`, in that order. `fitting` calls the steps of a fit in turn.
"""
