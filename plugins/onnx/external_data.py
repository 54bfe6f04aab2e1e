"""Where a model may keep external data. A model must not be able to read any other file."""

from pathlib import Path, PureWindowsPath

from ...ir.error import InvalidValueError

__all__ = ["external_file"]


def external_file(model: Path | None, location: str) -> Path:
    """Give the file that the model at a path means by a location."""
    subject = f"the external data {location!r}"
    if model is None:
        raise InvalidValueError(
            f"{subject} cannot be found, since the model has no folder\n"
            "Give its path, or load it with its data by `onnx.load`."
        )
    try:
        spelt = PureWindowsPath(location)  # It knows both kinds of separator, and drives.
        path = (model.parent / location).resolve()
        # In Hugging Face's cache, the model and its data are links into one folder of blobs.
        folders = model.parent.resolve(), model.resolve().parent
        if spelt.anchor or ".." in spelt.parts or not any(map(path.is_relative_to, folders)):
            raise InvalidValueError(
                "it lies outside the model's folder\nPut the file itself there, and not a link."
            )
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise InvalidValueError("there is no such file")
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{subject} cannot be read: {error}") from error
    return path
