"""One exception for each way in which the program can fail."""


class TrainerError(RuntimeError):
    """The program failed. `status` is its exit status."""

    status = 1


class InputError(TrainerError, ValueError):
    """An option or the data was refused. The message gives the cause and the remedy."""

    status = 2


class StoppedEarly(TrainerError):
    """`max_time`, a signal or a lasting I/O error stopped the job. The same call continues it."""

    status = 75
