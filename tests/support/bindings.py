"""Record what our code asks of the stand-in TensorRT, and hold that against a real TensorRT's Python bindings."""

import importlib
import json
import re
import sys
from functools import reduce

# The class of what each of these returns.
RETURNS = {
    "Logger": "Logger",
    "Runtime": "Runtime",
    "deserialize_cuda_engine": "ICudaEngine",
    "create_execution_context": "IExecutionContext",
    "create_engine_inspector": "EngineInspector",
}
ENUMS = {"ExecutionContextAllocationStrategy", "LayerInformationFormat"}
# What a signature may call each type of argument that we pass.
ACCEPTS = {"int": r"\bint\b|SupportsInt", "str": r"\bstr\b", "bytes": "[Bb]uffer", "Logger": "ILogger"}


class Member(str):
    """The stand-in's value of an enum, which also knows its real type."""

    kind = ""


class Recorded:
    """Passes everything on to `inner`, and adds (dotted name, the arguments' types or None) to `uses`."""

    def __init__(self, inner, path, uses):
        self._inner, self._path, self._uses = inner, path, uses

    def __getattr__(self, name):
        value = getattr(self._inner, name)
        if name.startswith("__"):
            return value
        path = f"{self._path}.{name}".lstrip(".")
        self._uses.add((path, None))
        if self._path in ENUMS or path == "Logger.ERROR":
            member = Member(value)
            member.kind = "Severity" if path == "Logger.ERROR" else self._path
            return member
        return Recorded(value, path, self._uses) if callable(value) or name in ENUMS else value

    def __call__(self, *arguments):
        self._uses.add((self._path, tuple(map(_kind, arguments))))
        result = self._inner(*arguments)
        returns = RETURNS.get(self._path.rpartition(".")[2])
        return Recorded(result, returns, self._uses) if returns else result


def _kind(argument):
    if isinstance(argument, Recorded):
        return argument._path
    return argument.kind if isinstance(argument, Member) else type(argument).__name__


def misfits(trt, uses):
    """The uses that these bindings would refuse."""
    found = []
    for path, kinds in uses:
        target = reduce(lambda owner, name: getattr(owner, name, None), path.split("."), trt)
        if target is None or (kinds is not None and not _takes(target, kinds)):
            found.append([path, kinds])
    return found


def _takes(function, kinds):
    """pybind11 writes each overload's signature into the docstring."""
    text = (function.__init__ if isinstance(function, type) else function).__doc__
    for signature in re.findall(r"\w+\(self: [\w.]+(.*)\) -> ", text):
        parameters = re.split(r", (?=\w+: )", signature)[1:]
        needed = sum(" = " not in parameter for parameter in parameters)
        types = (parameter.partition(": ")[2] for parameter in parameters)
        typed = all(re.search(ACCEPTS.get(kind, kind), real) for kind, real in zip(kinds, types, strict=False))
        if typed and needed <= len(kinds) <= len(parameters):
            return True
    return False


def main(module, uses):
    trt = importlib.import_module(module)
    assert [trt.Dims([2, 3]) != shape for shape in ((2, 3), (2, 4))] == [False, True]  # as the runner compares shapes
    if module == "tensorrt":
        from polygraphy.backend.trt import CreateConfig

        assert trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED is not None
        CreateConfig(memory_pool_limits={trt.MemoryPoolType.WORKSPACE: 1})
    print(json.dumps({"version": trt.__version__, "misfits": misfits(trt, json.loads(uses))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
