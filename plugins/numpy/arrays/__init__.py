"""NumPy's arrays and scalars as symbolic values. Each operation adds statements to the builder.

`values` has the types, and `elements` their contents. `scalars` and `maps` make new ones, `views`
and `indexing` share or pick from old ones, and `masks` selects by booleans. `ufuncs`, `numbers` and
`reductions` compute. `aliases` keeps track of arrays that are chosen at run time, and `tensors`
leads to `te` and back.
"""
