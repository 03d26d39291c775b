"""The runner's logic, on the stand-in GPU."""

import inspect
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cuda.bindings import driver

from diffssr import DiffssrError, build_engine, load_runner
from diffssr.engines import slot
from diffssr.engines.runner import TensorRtRunner, read_engine
from diffssr.evaluation.metrics import pair_psnr
from diffssr.formats.inputs import NOISE, OUTPUT_GRID, noise_input
from tests.support.toys import TOY

IDENTITY = 2  # what the toy adds for three identity grids


def views(level):
    return np.full(TOY.shape(), level, np.uint8)


def level(output):
    (found,) = np.unique(output)
    return found - IDENTITY


def overlapped(runner, levels=(10, 20, 30, 40, 50)):
    """All are launched before any is waited for, and the newest is waited for first."""
    waits = [runner.launch(views(value)) for value in levels]
    return [level(wait()) for wait in reversed(waits)][::-1] == list(levels)


def test_a_real_graph_gives_pytorchs_picture(graph, gpu, lr, tmp_path):
    pair = lr.crop(100, 100, 96, 64)
    with (
        TensorRtRunner(build_engine(graph, tmp_path / "e.engine")[0]) as runner,
        load_runner("rt-x2", backend="pytorch") as pytorch,
    ):
        assert pair_psnr(runner.start(pair)(), pytorch(pair)) > 55


@pytest.mark.parametrize("memory", ["copies", "mapped"])
@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("can_capture", [True, False])
def test_overlapped_pairs_keep_apart_and_nothing_is_allocated_twice(gpu, engine, memory, eager, can_capture):
    gpu.eager, gpu.can_capture = eager, can_capture
    with TensorRtRunner(engine, memory) as runner:
        gpu.calls.clear()
        assert overlapped(runner)
        assert not [name for name in gpu.calls if re.search("Alloc|Create|Capture|StreamSynchronize", name)]
        assert (gpu.calls["cuGraphLaunch"], gpu.calls["execute_async_v3"]) == ((5, 0) if can_capture else (0, 5))
        assert gpu.calls["cuMemcpyHtoDAsync"] == (10 if memory == "copies" else 0)  # the pair and the noise, no grid


def test_two_pairs_are_under_way_and_no_third(gpu, engine):
    with TensorRtRunner(engine) as runner:
        gpu.calls.clear()
        first, _ = runner.launch(views(1)), runner.launch(views(2))
        assert not gpu.calls["cuEventSynchronize"] and all(gpu.streams.values()) and len(gpu.streams) == 3
        runner.launch(views(3))
        assert gpu.calls["cuEventSynchronize"] == 1
        assert level(first()) == level(first()) == 1 and gpu.calls["cuEventSynchronize"] == 1


@pytest.mark.parametrize("eager", [False, True])
def test_the_stand_in_catches_a_buffer_that_is_reused_too_early(gpu, engine, eager, monkeypatch):
    def hasty(self, inputs, submit=slot.Slot.submit):
        self._flight = None
        return submit(self, inputs)

    gpu.eager = eager
    with TensorRtRunner(engine) as runner:
        monkeypatch.setattr(slot.Slot, "submit", hasty)
        assert not overlapped(runner)


@pytest.mark.parametrize("stream", ["compute", "download", "host"])
def test_the_stand_in_catches_each_missing_wait(gpu, engine, stream):
    with TensorRtRunner(engine) as runner:
        wait, careless = gpu.cuStreamWaitEvent, getattr(runner._streams, stream, None)
        gpu.cuStreamWaitEvent = lambda waiter, *rest: None if waiter == careless else wait(waiter, *rest)
        if stream == "host":
            gpu.cuEventSynchronize = lambda _: None
        assert not (runner.infer(views(10)) == 10 + IDENTITY).all()


@pytest.mark.parametrize("memory", ["copies", "mapped"])
def test_bound_inputs_hold_for_later_pairs_and_not_for_those_under_way(gpu, engine, memory):
    with TensorRtRunner(engine, memory) as runner:
        grid = runner.spec.default_inputs()[OUTPUT_GRID]
        waits = [runner.launch(views(0))]
        gpu.calls.clear()
        runner.bind(noise := noise_input(7))
        noise[NOISE][:] = 99  # the caller's array is the caller's again
        assert set(gpu.calls) == {"cuCtxPushCurrent", "cuCtxPopCurrent"}
        waits.append(runner.launch(views(0)))
        runner.bind({OUTPUT_GRID: (grid * 0 + 21)[:, ::-1]})
        waits += [runner.launch(views(0)), runner.launch(views(0))]
        assert [level(wait()) for wait in waits] == [0, 7, 27, 27]


def test_a_wrong_input_is_refused_and_changes_nothing(engine):
    with TensorRtRunner(engine) as runner:
        for wrong in ({"grid": np.zeros(1, np.float32)}, {OUTPUT_GRID: np.zeros((2, 8, 16, 2), np.float32)}):
            with pytest.raises(DiffssrError, match=r"takes .*`output_grid` float32 \[2, 16, 32, 2\]"):
                runner.bind(noise_input(9) | wrong)
        with pytest.raises(DiffssrError, match=r"not `stereo` uint8 \[8, 16, 3\]"):
            runner.infer(views(1)[0])
        assert level(runner.infer(views(1))) == 1


@pytest.mark.parametrize("eager", [False, True])
def test_threads_get_their_own_results(gpu, engine, eager):
    gpu.eager = eager
    with TensorRtRunner(engine) as runner, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda value: level(runner.infer(views(value))), range(200))) == list(range(200))


def test_one_thread_launches_while_another_waits(engine, monkeypatch):
    waiting, launched = threading.Event(), threading.Event()

    def slow(name, *arguments, call=slot.call):
        if name == "cuEventSynchronize":
            waiting.set()
            assert launched.wait(20)
        return call(name, *arguments)

    with TensorRtRunner(engine) as runner, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(slot, "call", slow)
        first = pool.submit(runner.launch(views(1)))
        waiting.wait(20)
        second = runner.launch(views(2))
        launched.set()
        assert (level(first.result()), level(second())) == (1, 2)


def test_a_closed_runner_says_so(engine):
    with TensorRtRunner(engine) as runner:
        done, abandoned = runner.launch(views(1)), runner.launch(views(2))
        done()
    runner.close()
    assert level(done()) == 1
    for action in (abandoned, runner.rerun, lambda: runner.infer(views(1)), lambda: runner.bind(noise_input(1))):
        with pytest.raises(DiffssrError, match="This runner is closed"):
            action()


@pytest.mark.parametrize(("slow", "kept"), [("copies", "mapped"), ("mapped", "copies")])
def test_a_jetson_times_both_kinds_of_memory_once(gpu, engine, slow, kept):
    gpu.integrated, gpu.slow = True, {slow}
    for opened in (3, 1):
        gpu.calls.clear()
        with TensorRtRunner(engine) as runner:
            assert runner.memory == read_engine(engine).memory == kept and overlapped(runner)
        assert gpu.calls["cuStreamCreate"] == 3 * opened


def test_a_desktop_gpu_copies(gpu, engine):
    gpu.slow = {"copies"}
    with TensorRtRunner(engine) as runner:
        assert runner.memory == "copies" and not gpu.calls["cuMemHostGetDevicePointer"]


def test_every_call_fits_the_real_driver(gpu, engine):
    for memory in ("copies", "mapped"):
        with TensorRtRunner(engine, memory) as runner:
            runner.infer(views(1))
    assert set(gpu.arguments) == {name for name in dir(gpu) if name.startswith("cu")}
    for name, arguments in gpu.arguments.items():
        inspect.signature(getattr(driver, name)).bind(*arguments)
    assert gpu.arguments["cuEventCreate"][0] & driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC


@pytest.mark.parametrize("name", ["tensorrt_rtx", "tensorrt_lean"])
def test_the_runners_tensorrt_calls_exist(name):
    trt = pytest.importorskip(name)
    signatures = [
        (trt.Runtime.deserialize_cuda_engine, "serialized_engine"),
        (trt.ICudaEngine.create_execution_context, r"strategy: \S*ExecutionContextAllocationStrategy"),
        (trt.ICudaEngine.get_tensor_shape, "name: str"),
        (trt.ICudaEngine.get_tensor_dtype, "name: str"),
        (trt.IExecutionContext.set_device_memory, r"memory: \S*, size: "),
        (trt.IExecutionContext.set_tensor_address, r"name: str, memory: .*\) -> bool"),
        (trt.IExecutionContext.execute_async_v3, r"stream_handle: .*\) -> bool"),
    ]
    assert all(re.search(pattern, method.__doc__) for method, pattern in signatures)
    assert isinstance(trt.ICudaEngine.device_memory_size_v2, property)
    assert trt.ExecutionContextAllocationStrategy.USER_MANAGED.value == 2
    assert [trt.Dims([2, 3]) != shape for shape in ((2, 3), (2, 4))] == [False, True]
    assert trt.uint8 != trt.float32 and trt.Logger(trt.Logger.ERROR)


def test_an_engine_that_is_not_what_its_manifest_says_is_refused(engine):
    info = read_engine(engine)
    replace(info, graph=replace(info.graph, scale=4)).save(engine)
    with pytest.raises(DiffssrError, match="as its manifest says"):
        TensorRtRunner(engine)


def test_foreign_engines_say_what_they_were_built_for(gpu, engine):
    def refusal():
        with pytest.raises(DiffssrError, match=r"built for tensorrt 10\.3\.0 on Fake Orin \(sm 87.*diffssr build") as e:
            load_runner(engine)
        return str(e.value)

    gpu.trt.__version__ = "10.16.0"
    assert "this is tensorrt 10.16.0" in refusal()
    gpu.trt.__version__, gpu.sm = "10.3.0", 110
    assert "sm 110" in refusal()
    engine.write_bytes(engine.read_bytes()[:100])
    assert "cut short" in refusal()
    engine.write_bytes(b"")
    assert "is empty" in refusal()
