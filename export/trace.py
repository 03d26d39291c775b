"""From a PyTorch network to an FP32 graph with the contract's inputs and output."""

from __future__ import annotations

import ast
import contextlib
import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from diffssr.core.errors import DiffssrError
from diffssr.core.pair import Size
from diffssr.export.tidying import tidy
from diffssr.export.traceable import Traceable
from diffssr.formats.graph import INPUT, IR_VERSION, OPSET, OUTPUT, GraphSpec
from diffssr.formats.inputs import NOISE
from diffssr.model.foreign_code import place
from diffssr.model.network import Network


class Contract(nn.Module):
    def __init__(self, network: Network, spec: GraphSpec) -> None:
        super().__init__()
        self.network, self.spec, self.names = network, spec, list(spec.input_shapes())[1:]

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        inputs, levels = dict(zip(self.names, others, strict=True)), self.spec.io == "uint8"
        if self.spec.denoise is not None:
            inputs[NOISE] = torch.tensor([float(self.spec.denoise)])
        y = self.network.run((x.float() * (1 / 255)).permute(0, 3, 1, 2) if levels else x, inputs)
        # TensorRT's cast truncates, and is undefined out of range.
        return (y.permute(0, 2, 3, 1) * 255).clamp(0, 255).round().to(torch.uint8) if levels else y


def traced(contract: nn.Module, spec: GraphSpec, *, free_size: bool = False) -> onnx.ModelProto:
    """Nodes are named after their modules. `free_size` leaves the height and the width open."""
    shapes = spec.input_shapes()
    example = tuple(
        torch.empty(shape, dtype=torch.uint8 if (name, spec.io) == (INPUT, "uint8") else torch.float32)
        for name, shape in shapes.items()
    )
    with _quiet(), _module_named(contract, spec.size), torch.no_grad():
        with Traceable(contract):
            sides = _free_sides(spec) if free_size else None
            program = torch.export.export(contract, example, dynamic_shapes=sides, strict=False)
        result = torch.onnx.export(
            program, input_names=list(shapes), output_names=[OUTPUT], opset_version=OPSET, optimize=False, verbose=False
        )
        assert result is not None
        tidy(result.model)
    _name_by_module(result.model)
    result.model.ir_version = IR_VERSION
    return ir.to_proto(result.model)


def _free_sides(spec: GraphSpec) -> Any:
    free = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    others = tuple(None if name == NOISE else free for name in list(spec.input_shapes())[1:])
    return (free, others) if others else (free,)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter lists every torchvision operator that it lacks, and prints whole graphs when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


@contextlib.contextmanager
def _module_named(contract: nn.Module, size: Size) -> Iterator[None]:
    """Turn the exporter's pages into the module and the operator at fault."""
    try:
        yield
    except DiffssrError:
        raise
    except Exception as error:  # the user's own code runs here
        raise DiffssrError(_explained(error, contract, size)) from error


def _traced_to(error: BaseException, contract: nn.Module) -> tuple[str, str, BaseException]:
    """The module and the operator that the traceback last passed, and the first cause."""
    names = {id(module): name for name, module in contract.named_modules()}
    where, operator, cause = "", "", error
    chain: BaseException | None = error
    while chain is not None:
        cause, step = chain, chain.__traceback__
        while step is not None:
            own = step.tb_frame.f_locals
            if (node := own.get("node")) is not None and (stack := getattr(node, "meta", {}).get("nn_module_stack")):
                where, operator = list(stack.values())[-1][0], str(node.target)
            elif id(own.get("self")) in names:
                where = names[id(own["self"])]
            if not operator and isinstance(own.get("func"), torch._ops.OpOverload):
                operator = str(own["func"])
            step = step.tb_next
        chain = chain.__cause__
    return where, operator, cause


def _explained(error: BaseException, contract: nn.Module, size: Size) -> str:
    where, operator, cause = _traced_to(error, contract)
    modules = dict(contract.named_modules())
    if scripted := [name for name, module in modules.items() if isinstance(module, torch.jit.ScriptModule)]:
        return (
            f"Cannot trace `{_scope(scripted[0])}`, which is TorchScript. Give the module as it is written in Python, "
            "or the .onnx that PyTorch's older exporter makes of it."
        )
    reason, remedy = " ".join(str(cause).strip().partition("\n")[0].split())[:300].rstrip("."), "Write it another way"
    if isinstance(cause, GuardOnDataDependentSymNode):
        reason, remedy = "Python reads a tensor's values", "Keep them in tensors, with torch.where for a branch"
    elif reason.startswith("No ONNX function found") and "pool" not in operator:
        reason = "ONNX has no such operator"
    elif any(side % 64 for side in size):
        remedy = f"If it cannot take {size}, give --net-multiple with what its sides must divide by"
    return (
        f"Cannot trace `{_scope(where) or 'forward'}` ({type(modules.get(where, contract)).__name__})"
        f"{f' at {operator}' if operator else ''}: {reason}{'' if operator else place(cause)}. {remedy}."
    )


def _scope(path: str) -> str:
    return re.sub(r"^network\b\.?", "", path)


def _name_by_module(model: ir.Model) -> None:
    counts, scope = Counter[str](), ""
    for node in model.graph:
        if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):  # a rewritten node has none
            scope = _scope("".join(ast.literal_eval(scopes)[-2:-1]))
        counts[name := f"{scope}/{node.op_type}".lstrip("/")] += 1
        node.name = f"{name}_{counts[name]}"
        for i, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = f"{node.name}:{i}" if i else node.name
    # The exporter's notes are newer than IR 9, and hold the exporting machine's paths.
    values = (*model.graph.inputs, *model.graph.initializers.values(), *(v for n in model.graph for v in n.outputs))
    items: tuple[Any, ...] = (model, model.graph, *model.graph, *values)
    for item in items:
        item.metadata_props.clear()
