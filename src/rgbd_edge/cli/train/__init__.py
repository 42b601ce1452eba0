"""rgbd-train, with one file a subcommand."""

from rgbd_edge.cli.shell import Command, new_app, run_app
from rgbd_edge.cli.train import check, fit, gates, label, sweep

app = new_app("Label recordings, check datasets and train RGB-D detectors.")
for _command in (label.label, check.check, fit.fit, sweep.sweep, gates.gates):
    app.command(cls=Command)(_command)


def main() -> None:
    run_app(app)
