"""The file format: an uncompressed .npz of plain arrays, with a JSON header. docs/files.md describes it."""

import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from anyols._backend import Native

VERSION = 2


def stamped(header: dict[str, Any]) -> dict[str, Any]:
    """The version is 1 unless the header needs more, so that earlier releases read what they can."""
    return {"format": "anyols", "version": 1, **header}


def check_version(header: dict[str, Any]) -> None:
    if header["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"it has format version {header['version']}, and this release reads up to {VERSION}. "
            "Upgrade anyols"
        )


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Native]) -> None:
    """Replace the file in one step, so that a failure leaves the old one whole."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)}, because its folder does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {os.fspath(path)}, because it is a folder. Name a file.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {os.fspath(path)}, because it is a pipe or a device. Name a file.")
    scratch = target.with_name(f".anyols-{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            write_to(file, header, arrays)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_to(file: IO[bytes], header: dict[str, Any], arrays: dict[str, Native]) -> None:
    text = json.dumps(stamped(header))
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {"header": np.array(text.encode()), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, Native]]:
    """The header and the arrays. It never allocates more than the file's size."""
    size = file.seek(0, os.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if "header" not in members:
            raise ValueError("it has no anyols header")
        if any(member.compress_type for member in members.values()):
            raise ValueError("it is compressed, which anyols's own files never are")
        if sum(member.file_size for member in members.values()) > size:
            raise ValueError("it declares more data than it holds")
        header = json.loads(_read_array(archive, members.pop("header")).item())
        if header["format"] != "anyols":
            raise ValueError("it has no anyols header")
        check_version(header)
        return header, {name: _read_array(archive, member) for name, member in members.items()}


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Native:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(
                f"{member.filename} declares the shape {shape}, which is not the data that it holds"
            )
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
