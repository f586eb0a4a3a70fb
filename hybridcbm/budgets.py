"""How much is listed, held at once, or sampled. These bound a message's length, memory and time."""

# A message names this many of the things that it is about, and a report this many.
LISTED, LISTED_IN_A_REPORT = 10, 50

# Embeddings, pictures with all their regions, and the numbers of one product of matrices.
ROWS_AT_ONCE, PICTURES_AT_ONCE, VALUES_AT_ONCE = 8192, 32, 8_000_000

# A small sample shows what kind of thing a table or a folder holds. The usual one is enough for a
# mean or a share, and a large one for a fit or a quantile.
SMALL_SAMPLE, SAMPLE, LARGE_SAMPLE = 200, 2000, 10_000
