"""Saved fits and accumulators."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anyols
from designs import X, columns, x, y, z

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("cov", ["classical", "HC3", anyols.Cluster([0, 0, 0, 1, 1, 2, 2, 2])])
def test_a_loaded_fit_is_the_same(xp, tmp_path, cov):
    targets = columns(y, np.where(x == 7, np.nan, y))
    with pytest.warns(anyols.RankWarning):
        fit = anyols.fit(xp.array([columns(x, x + 2, z)] * 2), xp.array([targets]), cov=cov, missing="drop")
    fit.save(tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit"]
    rows = [[1.0, 3, 1]]
    again, on_host = anyols.load(tmp_path / "fit", like=xp.array([0.0])), anyols.load(str(tmp_path / "fit"))
    assert str(again.summary()) == str(fit.summary())
    xp.close(again.predict(xp.array(rows)), xp.host(fit.predict(xp.array(rows))))
    xp.close(fit.summary().predict_interval(xp.array(rows))[0], on_host.summary().predict_interval(rows)[0])


def test_a_host_file_keeps_its_offsets_on_any_device(xp, tmp_path):
    design = columns(128 * x + 1.7e9 + 1, z)
    anyols.fit(design, y).save(tmp_path / "fit")
    anyols.Accumulator().update(design, y).save(tmp_path / "acc")
    fit, acc = (anyols.load(tmp_path / name, xp.array([0.0])) for name in ("fit", "acc"))
    for loaded in (fit, acc.fit()):
        xp.close(loaded.predict(xp.array([[1.7e9, 1]])), [4 - 1 / 64])


def test_a_loaded_accumulator_goes_on(xp, dtype, tmp_path):
    acc, like = anyols.Accumulator(), xp.array([0.0])
    for rows in (slice(0), slice(1), slice(1, 3), slice(3, 3200)):
        acc.update(xp.array(np.tile(X, (400, 1))[rows], dtype), xp.array(np.tile(y, 400)[rows], dtype))
        acc.save(tmp_path / "state")
        acc = anyols.load(tmp_path / "state", like)
    xp.close(acc.fit().coef, [2, 3], 1e-12 if dtype == "float64" else 1e-5)
    assert (xp.host(acc.fit().coef).dtype, xp.host(acc.fit().nobs)) == (dtype, 3200)


def test_version_1_files():
    summary = anyols.load(SAVED / "fit-1.npz").summary()
    assert summary.stderr == pytest.approx([1.4288690, 0.0771517], 1e-6)
    assert summary.df == 2
    assert anyols.load(SAVED / "accumulator-1.npz").update(X[5:], y[5:]).fit().coef == pytest.approx([2, 3])


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "fit"
    anyols.fit(X, y).save(path)
    path.chmod(0o600)
    anyols.fit(X, y).save(path)
    assert path.stat().st_mode & 0o777 == 0o600

    def full_disk(descriptor):
        raise OSError("No space left")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        anyols.fit(X, 2 * y).save(path)
    assert os.listdir(tmp_path) == ["fit"]
    assert anyols.load(path).coef == pytest.approx([2, 3])


def changed(name, header=None, **members):
    """A version 1 file with some fields of the header, or some members' bytes, replaced."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(SAVED / name) as old, zipfile.ZipFile(buffer, "w") as new:
        fields = json.loads(np.load(old.open("header.npy")).item()) | (header or {})
        members["header"] = npy(np.array(json.dumps(fields).encode()))
        for member in old.namelist():
            new.writestr(member, members.get(member[:-4]) or old.read(member))
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz():
    np.savez(buffer := io.BytesIO(), coef=x)
    return buffer.getvalue()


def absurd():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "damaged"),
        (lambda: b"x,y\n1,2\n", "not from anyols"),
        (lambda: changed("fit-1.npz")[:-40], "damaged"),
        (npz, "no anyols header"),
        (lambda: changed("fit-1.npz", {"version": 3}), "version 3.*Upgrade"),
        (lambda: changed("fit-1.npz", coef=absurd()), "declares the shape"),
        (lambda: changed("fit-1.npz", coef=npy(np.array([{}]))), "coef"),
        (lambda: changed("fit-1.npz", root=npy(np.eye(5))), "do not fit"),
        (lambda: changed("fit-1.npz", {"targets": 10**12}), "do not fit"),
        (lambda: changed("accumulator-1.npz", {"batch_shape": [10**12]}), "does not describe"),
        (lambda: changed("accumulator-1.npz", {"eps": "small"}), "malformed"),
    ],
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "model.bin").write_bytes(content())
    with pytest.raises(ValueError, match=rf"model\.bin cannot be loaded: .*{cause}"):
        anyols.load(tmp_path / "model.bin")


def test_no_changed_byte_gives_a_wrong_fit():
    original = (SAVED / "fit-1.npz").read_bytes()
    expected, refused = str(anyols.load(io.BytesIO(original)).summary()), 0
    for place in range(0, len(original), 7):
        content = bytearray(original)
        content[place] ^= 0x55
        try:
            loaded = anyols.load(io.BytesIO(content))
        except ValueError:
            refused += 1
        else:
            assert str(loaded.summary()) == expected
    assert refused > len(original) / 14


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe or a device"):
        anyols.fit(X, y).save(path)
    assert path.is_fifo()


def test_t_survives_an_rss_out_of_range(xp, tmp_path):
    scale = 1e-200 if xp.has_float64 else 1e-25
    fit = anyols.fit(xp.array(X), xp.array(y * scale))
    fit.save(tmp_path / "fit")
    for same in (fit, anyols.load(tmp_path / "fit", xp.array([0.0]))):
        xp.close(same.summary().t, [1.5**0.5, 105**0.5, 45**0.5], 100 * xp.tolerance)


def test_pickles_name_no_private_class():
    fit = anyols.fit_groups(X, y, [("a", 1)] * 8, cov="HC1")
    results = fit, fit.summary(), fit.summary().contrast([0, 1, 0]), anyols.ridge_cv(X, y, [1]), anyols.HAC(1)
    assert b"anyols._" not in pickle.dumps([*results, anyols.Accumulator().update(X, y), anyols.fit])
