"""RGB+depth object detection for robots."""

import os

import lazy_loader

# Both libraries read these once, at import, so they are set before anything else is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"

# __init__.pyi lists the public names. Each loads on first use, so that the doctor starts in a broken install.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
