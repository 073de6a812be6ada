"""Numba kernels as differentiable PyTensor Ops, on the Python, numba and JAX backends."""

import hashlib
import importlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from pymc_postbayes._host import DifferentiableOp
from pymc_postbayes._version import __version__


def kernel_op(
    kernel: Callable[..., Any], *inputs: Any, wrt: int = 0, values: int = 1, rowwise: bool = False
) -> Any:
    """Apply a numba kernel that returns its values together with their derivatives.

    Parameters
    ----------
    kernel
        An importable ``numba.njit(cache=True)`` function. It receives C-contiguous arrays, and
        plain numbers for 0-d inputs. It returns a tuple: the ``values`` values, then for each
        value its derivatives in the first ``wrt`` inputs, each a new float64 array of that
        input's shape (a float for a 0-d input). A lone value is returned bare.
    inputs
        Tensors. Those after the first ``wrt`` are constants as far as gradients go.
    wrt
        The number of leading inputs that have derivatives.
    values
        The number of values.
    rowwise
        If false, each value is a float. If true, each is a vector with an entry for every row
        of the first input, and entry i depends on row i alone of the first ``wrt`` inputs.

    Returns
    -------
    The value, or a list of them.
    """
    op = KernelOp(kernel.__module__, kernel.__name__, wrt, values, rowwise)
    outputs = op.make_node(*inputs).outputs[:values]
    return outputs[0] if values == 1 else outputs


class KernelOp(DifferentiableOp):
    """The Op behind :func:`kernel_op`. It holds the kernel by name, to share numba's cache."""

    __props__ = ("module", "function", "wrt", "values", "rowwise")

    def __init__(self, module: str, function: str, wrt: int, values: int, rowwise: bool) -> None:
        self.module, self.function = module, function
        self.wrt, self.values, self.rowwise = wrt, values, rowwise

    def __str__(self) -> str:
        return f"Kernel{{{self.function}}}"

    @property
    def kernel(self) -> Callable[..., Any]:
        return getattr(importlib.import_module(self.module), self.function)

    def output_shapes(self, shapes: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        value = tuple(shapes[0][:1]) if self.rowwise else ()
        return [value] * self.values + [tuple(s) for s in shapes[: self.wrt]] * self.values

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor_variable(x) for x in inputs]
        tensors[: self.wrt] = [x.astype("float64") for x in tensors[: self.wrt]]
        shapes = self.output_shapes([x.type.shape for x in tensors])
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=s) for s in shapes])

    def evaluate(self, *inputs: Any) -> list[np.ndarray]:
        result = self.kernel(*(np.ascontiguousarray(x) if x.ndim else x.item() for x in inputs))
        return [np.asarray(x) for x in (result if isinstance(result, tuple) else (result,))]

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Sequence[list[Any]]) -> None:
        for cell, output in zip(storage, self.evaluate(*inputs), strict=True):
            cell[0] = output

    def infer_shape(self, *args: Any) -> list[tuple[Any, ...]]:
        return self.output_shapes(args[-1])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i < self.wrt] * len(node.outputs) for i in range(len(node.inputs))]

    def pullback(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        live = [v for v, c in enumerate(cotangents) if not isinstance(c.type, DisconnectedType)]
        gradients = [
            grad_not_implemented(self, i, x, "Kernels have first derivatives only.")
            if live[-1] >= self.values
            else sum(
                pt.shape_padright(cotangents[v], x.ndim - self.rowwise)
                * outputs[self.values + v * self.wrt + i]
                for v in live
            )
            for i, x in enumerate(inputs[: self.wrt])
        ]
        return gradients + [DisconnectedType()() for _ in inputs[self.wrt :]]


@cache
def _source_digest(module: str) -> str:
    return hashlib.sha256(inspect.getsource(importlib.import_module(module)).encode()).hexdigest()


@register_funcify_and_cache_key(KernelOp)
def _for_numba(op: KernelOp, node: Apply, **kwargs: Any) -> tuple[Callable[..., Any], str]:
    names = [f"x{i}" for i in range(len(node.inputs))]
    arguments = [
        f"np.ascontiguousarray({name})" if x.ndim else f"{name}.item()"
        for name, x in zip(names, node.inputs, strict=True)
    ]
    results = [f"y{i}" for i in range(len(node.outputs))]
    source = (
        f"def {op.function}_op({', '.join(names)}):\n"
        f"    {', '.join(results)} = kernel({', '.join(arguments)})\n"
        f"    return {', '.join(f'np.asarray({y})' for y in results)}\n"
    )
    function = compile_numba_function_src(
        source, f"{op.function}_op", {**globals(), "kernel": op.kernel}
    )
    # PyTensor's default key ignores the kernel's code, so stale code would run after a change.
    key = f"{source}{op.module}{_source_digest(op.module)}{__version__}"
    return numba_njit(function), hashlib.sha256(key.encode()).hexdigest()


def _for_jax(op: KernelOp, **kwargs: Any) -> Callable[..., Any]:
    import jax

    def call(*inputs: Any) -> Any:
        shapes = op.output_shapes([np.shape(x) for x in inputs])
        return jax.pure_callback(
            lambda *xs: op.evaluate(*map(np.asarray, xs)),
            [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes],
            *inputs,
            vmap_method="sequential",
        )

    def pushforward(inputs: Sequence[Any], tangents: Sequence[Any]) -> Any:
        outputs = call(*inputs)
        changes = [jax.numpy.zeros_like(y) for y in outputs]
        for v, i in np.ndindex(op.values, op.wrt):
            product = outputs[op.values + v * op.wrt + i] * tangents[i]
            changes[v] += product.sum(axis=tuple(range(op.rowwise, product.ndim)))
        return outputs, changes

    differentiable = jax.custom_jvp(call)
    differentiable.defjvp(pushforward)

    def apply(*inputs: Any) -> Any:
        outputs = differentiable(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    return apply


def register_with_jax() -> None:
    """Teach PyTensor's JAX backend our Op. This imports JAX, which takes a second."""
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(KernelOp)(_for_jax)


class _RegisterWithJax(GraphRewriter):
    """Rewrites nothing; it runs just when a graph is about to be compiled for JAX."""

    def apply(self, fgraph: Any) -> None:
        register_with_jax()


optdb.register("postbayes_register_with_jax", _RegisterWithJax(), "jax", position=0)


class LossMarker:
    """Marks the Op of a model variable that stands for a loss, not a likelihood or a prior."""
