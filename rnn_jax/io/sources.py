"""Finds the file behind a config: the user's path, or a named dataset's."""

import hashlib
import logging
import os
from pathlib import Path

from rnn_jax.config.trial import ReadConfig, Source
from rnn_jax.errors import InputError, require
from rnn_jax.resources import bundled, cache_folder

log = logging.getLogger(__name__)

DEMO = "seattle_temperature_2010.csv"


def locate(config: ReadConfig) -> Path:
    if config.path is not None:
        path = Path(config.path).expanduser()
        require(path.is_file(), f"data.path: there is no file '{path}'. Check the path.")
        return path
    if config.source is not None:
        return fetch(config.source)
    require(config.name == "demo", f"data={config.name} names no file. Set data.path.")
    return bundled("data") / DEMO


def fetch(source: Source) -> Path:
    """The file in $RNN_JAX_DATA if it is there, else the download, checked if it has a sum."""
    folder = os.environ.get("RNN_JAX_DATA")
    if folder and (path := Path(folder).expanduser() / source.file).is_file():
        return path
    remedy = f"Put {source.file} in a folder and set RNN_JAX_DATA to that folder."
    require(source.url, f"{source.file} was not found. {source.hint} {remedy}")
    import pooch  # slow to import, and only downloads need it

    pooch.get_logger().setLevel(logging.WARNING)
    version = source.sha256 or hashlib.sha256(str(source.url).encode()).hexdigest()
    name = f"{version[:12]}-{Path(source.file).name}"
    if not (cache_folder("datasets") / name).exists():
        log.info("Downloading %s", source.url)
    try:
        return Path(pooch.retrieve(str(source.url), source.sha256, name, cache_folder("datasets")))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise InputError(
            f"{source.file} could not be downloaded from {source.url} ({cause}). {remedy}"
        ) from error
