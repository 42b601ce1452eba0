"""To be deleted once nothing imports it."""

from rgbd_edge.export.exporter import export_model


def build_ahead(model, data=None):  # type: ignore[no-untyped-def]
    result = export_model(model, engine=True, data=data)
    return result.engine_path, result.engine_parity
