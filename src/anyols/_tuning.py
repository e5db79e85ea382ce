"""Sizes that suit caches and Python's overhead. None bears on accuracy, and the tests make each one tiny.

The thresholds that do bear on it are in `_solve/bounds.py`.
"""

# Dividing work
SMALL = 2**16  # entries; work on no more is never divided
LEAST_BLOCK = 2**21  # bytes; a smaller block is mostly Python's overhead
MOST_BLOCK = 2**23  # bytes; a larger one leaves the cache
MOST_PIECE = 2**22  # bytes of a batch at a time, which leaves room in the cache for its factors
PLAIN_BLOCK = 2**22  # bytes; the least on a CPU, for a library that runs each operation over a whole array
LEAST_DEVICE_BLOCK = 2**26  # bytes; a smaller block on a GPU is mostly launches
MOST_DEVICE_BLOCK = 2**30  # bytes; and at most an eighth of the free memory
LEAST_ROWS = 16  # in a block
WIDE_ROW = 256  # entries; BLAS shares products of longer rows well among its own threads

# Choosing a route
PILOT_ENTRIES = 2**21  # with fewer, factoring a sample first costs more than it saves
PILOT_ROWS = 512  # the least in that sample
PILOT_PARTS = 32  # the sample is at most one of so many parts of the rows
SMALL_PRODUCT = 2**18  # flops; no more than these cost the same in float64 as in float32
SMALL_DEVICE_PRODUCT = 2**22  # the same on a GPU
THIN = 3  # parameters; on a CPU, so few are multiplied in float64 unless a sample vouches for float32
RANK_LATER = 64  # parameters; with as many, the rank of a ridge fit is worked out when it is asked for
DEFLATE = 6  # parameters; with as many, a few dependences are sought without an SVD
SPARSE_FACTOR = 5000  # columns; a sparse X with more is solved by iteration
SPARSE_DUMMIES = 2**22  # entries; a formula builds a factor's dummies sparse if they would have more,
SPARSE_LEVELS = 32  # and if it has more levels than this
TRIAL_STEPS = (
    5  # of conjugate gradients on absorbed levels, to see whether a sparse factor would be sooner done
)
LEVELS_FACTOR = 2**22  # entries; that factor may always have so many
FEW_LINKS = 8  # if it would have more, the levels with so few links are eliminated first
DENSE_TABLE = 2  # cells for each row; a table of two factors' levels with no more is held dense
DEMEANED_COLUMNS = 8  # at a time, if X has more
SMALL_BACKWARD = 2**17  # entries; a backward pass over no more is mostly overhead, of which NumPy has less
FEW_FAILED = 1 / 8  # a share of a piece's members; so few wait for the others of their batch
LARGE_GROUP = 2**22  # entries; a larger group is read in place, a block at a time
SMALL_CHUNK = 2**11  # entries; a stream keeps a chunk with no more as it is
LARGE_FRAME = 2**18  # entries; a smaller dataframe's columns are put together at once
STRIDE_RUNS = 16  # runs of 16 rows; the windows that end in such a stride share their work
CELL_ROWS = 64  # windows of uneven lengths share their work while their two ends move by so many rows
LONG_WINDOW = 3  # strides or cells; most of a longer window is made of digests
MANY_FAILED = 8  # times the rows; if the windows to be solved again hold more, small digests are worth making

# NumPy's kernels
NARROW = 12  # columns; so few are fastest as one column-major array
NARROW_IF_SHORT = 40  # the same, for one run of rows
MANY_MATRICES = 256  # so many tiny ones are fastest with the batch as the inner loop
TINY_MATRIX = 16  # columns
