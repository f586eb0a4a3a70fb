"""How much is shown, held at once, or sampled. These bound a screen's length, memory and time."""

# A message names this many of the things that it is about, and a report this many.
LISTED, LISTED_IN_A_REPORT = 10, 50
# The pictures that illustrate one thing, those on one page of the app, and a sheet of thumbnails.
PICTURES_SHOWN, A_PAGE, A_SHEET = 8, 12, 60
# The reasons that are read first, and so are boxed and measured.
LEADING_REASONS = 3

# A map of more classes than this could not be read.
CLASSES_IN_A_MAP = 200

# In pixels: a picture in a grid; one that is looked at or altered, which is twice what the default
# encoder sees; and far more than any encoder sees.
THUMBNAIL_SIDE, PICTURE_SIDE, AMPLE_SIDE = 160, 448, 1024

# Embeddings, pictures with all their regions, and the numbers of one product of matrices.
ROWS_AT_ONCE, PICTURES_AT_ONCE, VALUES_AT_ONCE = 8192, 32, 8_000_000
# Rows that each take far more room than an embedding, such as a sketch in all its poses.
WIDE_ROWS_AT_ONCE = 512

# A glance tells what kind of files these are, and a small sample what a table or a folder holds.
# The usual one is enough for a mean or a share, and a large one for a fit or a quantile.
A_GLANCE, SMALL_SAMPLE, SAMPLE, LARGE_SAMPLE = 12, 200, 2000, 10_000
# However many classes share a sample, each has this many pictures in it.
FEWEST_A_CLASS = 4
