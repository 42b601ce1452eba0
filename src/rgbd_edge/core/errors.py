"""Errors that a user can act on. Each message names the cause, then the remedy."""


class RgbdError(Exception):
    """The commands print these without a traceback."""


class InputError(RgbdError, ValueError):
    """A frame, dataset, calibration or option that cannot be used as given."""


class ModelError(RgbdError):
    """A model file that is missing, damaged, foreign or too new."""


class BackendError(RgbdError):
    """A back end or optional library that was asked for and cannot be had."""


class ParityError(RgbdError):
    """A converted model that does not give the detections of its original."""


class CameraError(RgbdError):
    """A live camera that is absent, stalled or lost. Opening it again may help."""
