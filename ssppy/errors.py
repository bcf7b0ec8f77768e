"""The errors and the warning that ssppy raises."""


class SsppyError(ValueError):
    """Root of every error that ssppy raises on purpose."""


class DataError(SsppyError):
    """The data cannot be read, or holds a value that the model cannot take."""


class FormulaError(SsppyError):
    """The formula cannot be understood or evaluated."""


class FitError(SsppyError):
    """The model has no usable fit on these rows."""


class NotAvailableError(SsppyError, AttributeError):
    """This result lacks a member that others have. `hasattr` is False for it."""


class SsppyWarning(UserWarning):
    """Root of every warning that ssppy gives."""
