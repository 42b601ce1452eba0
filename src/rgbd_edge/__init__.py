"""RGB+depth object detection for robots."""

import os

# Both libraries read these once, at import, so they are set before anything else is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
