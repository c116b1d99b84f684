"""Content-addressed storage of models' files, at `models/NAME/files/SHA256/FILE`."""

from functools import partial
from hashlib import sha256

from barocard_registry.errors import RegistryError
from barocard_registry.history import ModelVersion
from barocard_registry.object_store import ObjectStore
from barocard_scoring.models.base import Model
from barocard_scoring.models.loading import AnyModel, deserialize_model


def get_file_key(name: str, checksum: str, file_name: str) -> str:
    """Return the key of a file of the model `name`."""
    return f"models/{name}/files/{checksum}/{file_name}"


def upload_model(store: ObjectStore, name: str, model: Model) -> dict[str, str]:
    """Write the files of `model`, and return their checksums by file name."""
    checksums = {}
    for file_name, content in model.serialize_files().items():
        checksums[file_name] = sha256(content).hexdigest()
        store.write(get_file_key(name, checksums[file_name], file_name), content)
    return checksums


def download_model(store: ObjectStore, version: ModelVersion) -> AnyModel:
    """Read and deserialize the files of `version`."""
    model = deserialize_model(partial(read_file, store, version), str(version))
    return model.with_origin(str(version))


def read_file(store: ObjectStore, version: ModelVersion, file_name: str) -> bytes:
    """Read one file of `version`, and raise RegistryError unless it matches its checksum."""
    checksum = version.files.get(file_name, "none")
    content = store.read(get_file_key(version.name, checksum, file_name))
    if content is None or sha256(content).hexdigest() != checksum:
        raise RegistryError(
            f"{version} is corrupt: its {file_name} is missing or does not match its checksum. "
            "Publishing the same model again restores it"
        )
    return content
