"""Time anyols.fit on a CUDA GPU against its peers and its speed targets, and compute_on against the CPU.

anyols fits an intercept and the peers do not. Each error is against a float64 solution of the same model.
"""

import argparse
import gc
import importlib.util
import math
import os
import sys
import time
from functools import cache, partial

import torch

import anyols
import harness
from harness import MET, MISSED, OURS, UNJUDGED, Case, Verdict, Work, at_least, at_most

OURS_CUPY, UNSAFE = "anyols, CuPy", "solve(X.T @ X, X.T @ y)"
TORCH, CUPY, READ = "torch.linalg.lstsq", "cupy.linalg.lstsq", "reading X once"
WIDTHS, HOST_ENTRIES = (16, 64, 256, 1024, 2048), 100_000_000
DTYPES = {"float32": torch.float32, "float64": torch.float64}
SLOW = 1.0  # a peer that takes this many seconds on a part of the data does not get the whole
DEADLINE = 240  # no case starts after this many seconds

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cases", nargs="*", help="parts of the names of the cases to run, such as compute_on")
parser.add_argument("--cpu", action="store_true", help="check this script, at a tiny scale and without a GPU")
arguments = parser.parse_args()
GPU = not arguments.cpu
if GPU and not torch.cuda.is_available():
    sys.exit(f"PyTorch {torch.__version__} finds no CUDA GPU. To check this script without one, pass --cpu.")
DEVICE, SHRINK = ("cuda", 1) if GPU else ("cpu", 500)
cupy = importlib.import_module("cupy") if GPU and importlib.util.find_spec("cupy") else None


def event_clock(call):
    """One call's seconds and result. PyTorch and CuPy share the default stream, so the events see both."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    result = call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3, result


clock = event_clock if GPU else harness.wall_clock


def release():
    """Empty each library's pool, so that the other can have the memory."""
    gc.collect()
    torch.cuda.empty_cache()
    if cupy:
        cupy.get_default_memory_pool().free_all_blocks()


def best_time(call):
    release()
    return harness.best_time(call, 0.5 if GPU else 0, least_calls=2, clock=clock)


@cache
def bandwidth():
    """Bytes read per second, by a sum."""
    a = torch.ones(2**29 // SHRINK, device=DEVICE)
    return a.nbytes / best_time(a.sum)[0]


@cache
def matmul_rate(dtype):
    size = 4096 if GPU else 128
    a, b = torch.randn(2, size, size, dtype=dtype, device=DEVICE)
    return 2 * size**3 / best_time(lambda: a @ b)[0]


def problem(shape, dtype):
    """Gaussian X and a column y that it explains to an R² of about 0.9, made on the device."""
    torch.manual_seed(0)
    *batch, n, p = shape
    normal = partial(torch.randn, dtype=dtype, device=DEVICE)
    X, slopes = normal(shape), normal(*batch, p, 1) * (3 / math.sqrt(p))
    y = torch.cat([block @ slopes for block in X.split(2**20, dim=-2)], dim=-2)
    return X, y.add_(normal(*batch, n, 1))


def error_measure(X, y):
    """A function for the first member's relative error. The reference is refined twice, in float64."""
    first = (0,) * (X.ndim - 2)
    step, p = 2**24 // X.shape[-1], X.shape[-1]

    def blocks():
        for a, b in zip(X[first].split(step), y[first].split(step), strict=True):
            yield torch.cat([a, torch.ones_like(b)], dim=1).double(), b.double()

    gram, exact = sum(a.mT @ a for a, _ in blocks()), {}
    for m in (p, p + 1):
        coef = gram.new_zeros(m, 1)
        for _ in range(3):
            downhill = sum(a[:, :m].mT @ (b - a[:, :m] @ coef) for a, b in blocks())
            coef += torch.linalg.solve(gram[:m, :m], downhill)
        exact[m > p] = coef[:p, 0].cpu()

    def error(result):
        coef, intercept = result
        slopes = torch.tensor(coef[first].reshape(-1).tolist(), dtype=torch.float64)
        return float((slopes - exact[intercept]).norm() / exact[intercept].norm())

    return error


def ours(X, y, compute_on=None):
    """Like each peer, it returns the slopes and whether it fitted an intercept."""
    fit = anyols.fit(X, y, compute_on=compute_on)
    return (fit.coef, fit.intercept, fit.r2)[0], True


def on_cupy(solve, X, y):
    """CuPy reads the same memory."""
    return solve(cupy.from_dlpack(X), cupy.from_dlpack(y))


SOLVERS = {
    OURS: ours,
    OURS_CUPY: partial(on_cupy, ours),
    UNSAFE: lambda X, y: (torch.linalg.solve(X.mT @ X, X.mT @ y), False),
    TORCH: lambda X, y: (torch.linalg.lstsq(X, y, driver="gels").solution, False),
    CUPY: partial(on_cupy, lambda X, y: (cupy.linalg.lstsq(X, y, rcond=1e-6)[0], False)),
}


def with_backward(solve, X, y):
    leaves = X.detach().requires_grad_(), y.detach().requires_grad_()
    coef, intercept = solve(*leaves)
    torch.autograd.grad(coef.square().sum(), leaves)
    return coef.detach(), intercept


def cautious(solve, X, y):
    """A running kernel cannot be stopped, so the first call works up to the whole, and may give up."""

    @cache
    def try_parts():
        for i, share in enumerate((256, 256, 64, 16, 4)):  # the first loads the kernels
            size = max(len(X) // share, X.shape[-1])
            if (seconds := clock(partial(solve, X[:size], y[:size]))[0]) > SLOW and i:
                raise TimeoutError(f"too slow, {seconds:.1f} s on 1/{share} of the data")

    def call():
        try_parts()
        return solve(X, y)

    return call


def on_device(shape, dtype, own, peers, backward):
    X, y = problem((shape[0] // SHRINK, *shape[1:]), dtype)

    def call(name):
        if backward:
            return partial(with_backward, SOLVERS[name], X, y)
        return cautious(SOLVERS[name], X, y) if name in (TORCH, CUPY) else partial(SOLVERS[name], X, y)

    return Work(
        ours={name: call(name) for name in own},
        peers=lambda: {name: call(name) for name in peers},
        error=error_measure(X, y),
        floors=lambda: {
            READ: X.nbytes / bandwidth(),
            "X.T @ X at the full rate": 2 * X.numel() * X.shape[-1] / matmul_rate(dtype),
        },
    )


def offload(p, dtype):
    """NumPy data, fitted on the CPU and through the GPU, transfers included. "auto" should tie the faster."""
    X, y = problem((HOST_ENTRIES // p, p) if GPU else (500, p // 16), dtype)
    error, (X, y) = error_measure(X, y), (a.numpy(force=True) for a in (X, y))
    places = ("cuda", "auto") if GPU else ("auto",)
    moved = {f'compute_on="{place}"': partial(ours, X, y, place) for place in places}
    return Work({OURS: partial(ours, X, y), **moved}, error=error)


def in_each_dtype(name, shape, *targets, peers=(), backward=False):
    """Our calls on tensors and on CuPy's arrays must each meet the targets."""
    own = [OURS, OURS_CUPY] if cupy and not backward else [OURS]
    targets = [target._replace(ours=who) for target in targets for who in own]
    return [
        Case(f"{name}, {label}", partial(on_device, shape, dtype, own, [UNSAFE, *peers], backward), *targets)
        for label, dtype in DTYPES.items()
    ]


LSTSQ = [TORCH, CUPY] if cupy else [TORCH]
TALL_TARGETS = at_least(5, *LSTSQ), at_most(1.5, UNSAFE)
CASES = [
    *in_each_dtype("10M x 100", (10_000_000, 100), *TALL_TARGETS, peers=LSTSQ),
    *in_each_dtype("1M x 1000", (1_000_000, 1000), *TALL_TARGETS, peers=LSTSQ),
    *in_each_dtype("100M x 10", (100_000_000, 10), at_most(3, READ)),
    *in_each_dtype("batch of 100,000 x (100 x 8)", (100_000, 100, 8), at_least(10, TORCH), peers=[TORCH]),
    *in_each_dtype("backward, 1M x 256", (1_000_000, 256), at_most(1.5, UNSAFE), backward=True),
    *[
        Case(f"compute_on, {p} columns, {label}", partial(offload, p, dtype))
        for label, dtype in DTYPES.items()
        for p in WIDTHS
    ],
]

if __name__ == "__main__":
    if not (cases := harness.chosen(CASES, arguments.cases)):
        parser.error(f"no case matches. The cases are: {'; '.join(case.name for case in CASES)}")
    sys.stdout.reconfigure(line_buffering=True)
    began, verdicts = time.perf_counter(), []
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    card = torch.cuda.get_device_name() if GPU else "No GPU: a tiny check, whose figures mean nothing"
    libraries = f"PyTorch {torch.__version__}, {f'CuPy {cupy.__version__}' if cupy else 'no CuPy'}"
    print(f"{card}. {libraries}, {os.cpu_count()} logical cores.")
    rates = ", ".join(f"{matmul_rate(dtype) / 1e9:,.0f} GFLOP/s in {d}" for d, dtype in DTYPES.items())
    print(f"Measured, without TF32: {bandwidth() / 1e9:,.0f} GB/s, {rates}")
    for case in cases:
        if time.perf_counter() - began > DEADLINE:
            verdicts.append(Verdict(UNJUDGED, f"{case.name}: out of time; name it to run it alone"))
        else:
            release()
            verdicts += harness.run_case(case, best_time)
    # A peer may run out of memory, be too slow, or find the data too large for cuSOLVER.
    status = harness.report(verdicts, passing={MET, UNJUDGED} if GPU else {MET, UNJUDGED, MISSED})
    note = "" if GPU else " This was a check of the script on the CPU. Its figures and verdicts mean nothing."
    print(f"\n{time.perf_counter() - began:.0f} s in all.{note}")
    sys.exit(status)
