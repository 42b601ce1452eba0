"""rgbd-train"""

from rgbd_edge.cli.shell import Command, new_app, run_app
from rgbd_edge.cli.train import check, fit, label

app = new_app("Label recordings, check datasets and train RGB-D detectors.")
for _command in (label.label, check.check, fit.fit, fit.sweep, fit.gates):
    app.command(cls=Command)(_command)


def main() -> None:
    run_app(app)
