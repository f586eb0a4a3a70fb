"""The paper: from regions to a named model, and from that to its reasons.

Read `regions`, `model`, `losses`, `selection`, `discovery`, `training`, `naming` and
`explanation`, in that order. `fitting` calls them in turn.
"""
