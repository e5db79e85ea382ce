"""The outcomes of t and F tests.

Each unpacks into five arrays. What else it knows is an attribute beside the tuple, which is lost where a
transform such as `jax.jit` builds the tuple anew.
"""

from typing import NamedTuple

from anyols._backend import Native, backend_of, on_its_gpu
from anyols._inference.distributions import quantile
from anyols._results import table


class _TTest(NamedTuple):
    estimate: Native
    stderr: Native
    t: Native
    pvalue: Native
    log_pvalue: Native


class _FTest(NamedTuple):
    f: Native
    df_num: Native
    df_den: Native
    pvalue: Native
    log_pvalue: Native


class Contrast(_TTest):
    """A t test of one combination of the parameters. `Summary.contrast` and `summary[name]` return it.

    Attributes
    ----------
    estimate, stderr, t : array, (..., [k])
        The combination's value, its standard error, and its distance from the null value in those units.
    pvalue, log_pvalue : array, (..., [k])
        The two-sided p-value, and its natural logarithm.

    Examples
    --------
    >>> gap = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary().contrast({"x0": 1}, q=2)
    >>> print(f"{gap.estimate:.1f} {gap.t:.3f}")
    2.3 1.732
    """

    _df: Native = None

    @on_its_gpu
    def conf_int(self, level: float = 0.95) -> tuple[Native, Native]:
        """A confidence interval for the combination.

        Parameters
        ----------
        level : float
            The share of such intervals that hold the true value.

        Returns
        -------
        lower, upper : array, (..., [k])

        Raises
        ------
        ValueError
            If `level` is not between 0 and 1, or the contrast was built from its five values alone.

        Examples
        --------
        >>> lower, upper = anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary()["x0"].conf_int(0.9)
        >>> print(f"{lower:.2f} {upper:.2f}")
        1.79 2.81
        """
        if self._df is None:
            raise ValueError(
                "This Contrast lacks its degrees of freedom, as after jit, vmap or a pickle of anyols 0.3. "
                "Call conf_int inside the transformed function, or take the contrast from the summary again."
            )
        backend = backend_of(self.estimate).for_inputs([self.estimate, self._df])
        with backend.guard():
            critical = backend.xp.reshape(quantile(backend, level, self._df[..., None, None]), self._df.shape)
            half = self.stderr * backend.cast(critical, self.stderr.dtype)
            return self.estimate - half, self.estimate + half

    @property
    def _resident(self) -> Native:
        return self.estimate


class WaldTest(_FTest):
    """An F test of several combinations at once. `Summary.test` returns it, and it prints its hypothesis.

    Attributes
    ----------
    f, df_num, df_den : array, (..., [k])
        The statistic, and its degrees of freedom. With `cov="known"`, `df_den` is infinite, and `df_num * f`
        is chi-squared.
    pvalue, log_pvalue : array, (..., [k])
        The p-value, and its natural logarithm.
    hypothesis : str
        What was tested.

    Examples
    --------
    >>> anyols.fit([0, 1, 2, 3], [1, 3, 5, 8]).summary().test([[1, 0], [0, 1]], q=[1, 2])
    Wald test of Intercept = 1, x0 = 2
    F(2, 2) = 2.3333, p = 0.300
    """

    hypothesis: str = "R @ estimate = q"

    @on_its_gpu
    def __repr__(self) -> str:
        title = f"Wald test of {table.printable(self.hypothesis)}"
        # Transforms also fill the tuple with things that are not arrays.
        if getattr(self.f, "shape", None) != () or not backend_of(self.f).for_inputs([self.f]).readable:
            return f"{title}\n{super().__repr__()}"
        f, df_num, df_den, _, log_p = (float(backend_of(a).to_host(a)) for a in self)
        return f"{title}\n{table.f_test(f, df_num, df_den, log_p)}"

    @property
    def _resident(self) -> Native:
        return self.f
