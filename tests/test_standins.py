"""The stand-ins refuse and count as they claim, so that a pass on them means something."""

import numpy as np
import pytest

from standins.count import Counts, counted


@pytest.fixture(autouse=True)
def only_stand_ins(xp):
    if not xp.is_stand_in:
        pytest.skip("for the stand-ins only")


def test_counts(xp):
    a = xp.array(np.ones((5, 100, 3)), "float32")
    with counted() as seen:
        xp.host(a[0].mT @ a[0])
    assert seen == Counts(launches=1, waits=1, bytes=4 * (300 + 9), looped=0)
    with counted() as seen:
        xp.namespace.linalg.qr(a)
    assert seen.looped == 5
    with counted() as seen:
        a.mT @ a
    assert seen.launches == (2 if xp.name == "cupy" else 1)  # CuPy copies the transpose


def test_host_and_device_do_not_mix(xp):
    a = xp.array([1.0, 2])
    with pytest.raises(TypeError):
        np.asarray(a)
    with pytest.raises((TypeError, RuntimeError), match=r"Unsupported type|same device"):
        a + (np.ones(2) if xp.name == "cupy" else xp.module.ones(2))


def test_what_mps_lacks(xp, torch):
    if xp.has_float64:
        pytest.skip("for the device that is like MPS")
    a = xp.array(np.eye(2))
    with pytest.raises(TypeError, match="float64"):
        a.double()
    linalg = torch.linalg
    for function in (linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals, lambda a: linalg.lstsq(a, a)):
        with pytest.raises(NotImplementedError):
            function(a)


def test_cupy_gram_matrices_and_factors(xp):
    if xp.name != "cupy":
        pytest.skip("for CuPy only")
    import cupyx

    a = xp.array(np.random.default_rng(0).random((1000, 100)), "float32")
    gram = xp.host(a.T @ a)
    assert (gram != gram.T).any()
    matrices = xp.array([[[4.0]], [[-4.0]]])
    xp.close(xp.module.linalg.cholesky(matrices), [[[2]], [[np.nan]]])
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        xp.module.linalg.cholesky(matrices)
    with xp.module.cuda.Device(1), pytest.raises(ValueError, match="different from the current device"):
        a + 1
