"""PyTorch's CUDA tensors as operands, through our Python package and through Triton's client."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensord
import torch
import tritonclient.grpc as triton
from rpc import Rpc
from support import Server, await_true, sparse_head
from tensord import _cuda

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
FLAGS = ["--device=cuda", "--allow-shared-memory"]
HEAD = sparse_head((2, 84, 8400), 3000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("ipc"), *FLAGS) as running:
        yield running


def region_count(server):
    with Rpc(server) as rpc:
        return len(rpc.call("ListRegions").regions)


@pytest.fixture
def client(server):
    with tensord.Client(server.address, timeout=120) as connected:
        yield connected
    await_true(lambda: region_count(server) == 0)


def boxes_of(images):
    assert all(len(image) > 0 for image in images)
    return [image.boxes.tolist() for image in images]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_head_gives_what_its_copy_on_the_host_gives(client, dtype):
    head = torch.tensor(HEAD, dtype=dtype)
    expected = boxes_of(client.detect(head, "yolov8"))
    assert boxes_of(client.detect(head.cuda(), "yolov8")) == expected
    assert boxes_of(client.detect(head.cuda()[1:], "yolov8")) == expected[1:]


def test_views_and_small_tensors(client):
    values = torch.arange(30, device="cuda").reshape(5, 6)
    for form in (values, values[1:], values[2, 3], values[:0], values > 4, values[None, 1, 1:]):
        assert np.array_equal(client.put(form), form.cpu())
    assert np.array_equal(client.put(values[0]) + values[1], (values[0] + values[1]).cpu())
    with pytest.raises(tensord.InvalidArgumentError, match="contiguous"):
        client.put(values.T)
    with pytest.raises(tensord.InvalidArgumentError, match="detach"):
        client.put(values.float().requires_grad_())
    program = tensord.Program()
    program.fetch(y=program.input("x").add(values))
    assert np.array_equal(client.run(program, x=values)["y"], 2 * values.cpu())
    with pytest.raises(tensord.InvalidArgumentError, match="make them its inputs"):
        client.register("holds", program)


def test_the_call_waits_for_the_producers_stream(server, client):
    async def put(values):
        async with tensord.AsyncClient(server.address) as other:
            return await (await other.put(values)).numpy()

    values = torch.zeros(1000, device="cuda")
    for step, read in enumerate([client.put, client.put, lambda x: asyncio.run(put(x))], 1):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(400_000_000)
            values.fill_(step)
            assert (np.asarray(read(values)) == step).all()


def test_an_allocation_is_registered_once_and_forgotten_when_it_is_freed(server, client):
    for step in range(4):
        torch.cuda.empty_cache()  # The next allocation is likely to have the last one's address.
        for _ in range(3):
            assert client.put(torch.full((1 << 24,), step, device="cuda")).max().numpy() == step
        await_true(lambda: region_count(server) == 1)


def test_threads_and_clients_share_one_allocation(server, client):
    head = torch.tensor(HEAD).cuda()
    expected = boxes_of(client.detect(HEAD, "yolov8"))
    with tensord.Client(server.address) as other, ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda c: boxes_of(c.detect(head, "yolov8")), [client, other] * 40)
        assert list(found) == [expected] * 80
    await_true(lambda: region_count(server) == 1)
    assert boxes_of(client.detect(head, "yolov8")) == expected


def test_after_a_restart_the_allocation_is_registered_again(tmp_path):
    values, address = torch.ones(4, device="cuda"), f"unix:{tmp_path}/socket"
    with tensord.Client(address) as client:
        with Server(tmp_path, *FLAGS, listen=address):
            client.put(values, "x")
        with Server(tmp_path, *FLAGS, listen=address):
            with pytest.raises(tensord.ServerRestartedError, match="no region"):
                client.put(values, "x")
            assert client.put(values, "x").numpy().tolist() == [1] * 4


def test_tritons_cuda_shared_memory(server, client):
    expected = client.detect(HEAD, "yolov8")
    torch.cuda.empty_cache()
    memory = torch.zeros(1 << 24, device="cuda")
    memory[: HEAD.size] = torch.tensor(HEAD).flatten()
    torch.cuda.synchronize()
    place, handle = _cuda.export(0, memory.data_ptr())
    offset = memory.data_ptr() - place.start
    with triton.InferenceServerClient(server.address) as stock:
        with pytest.raises(triton.InferenceServerException, match="expected a range within"):
            stock.register_cuda_shared_memory("r", base64.b64encode(handle), 0, len(place) + 1)
        with pytest.raises(triton.InferenceServerException, match="one that it cannot"):
            stock.register_cuda_shared_memory("r", base64.b64encode(bytes(64)), 0, 8)
        stock.register_cuda_shared_memory("r", base64.b64encode(handle), 0, len(place))
        assert stock.get_cuda_shared_memory_status().regions["r"].byte_size == len(place)
        sent, wanted = (
            triton.InferInput("head", HEAD.shape, "FP32"),
            triton.InferRequestedOutput("scores"),
        )
        sent.set_shared_memory("r", HEAD.nbytes, offset)
        wanted.set_shared_memory("r", 2400, offset + HEAD.nbytes)
        shape = stock.infer("yolov8", [sent], outputs=[wanted]).get_output("scores").shape
        stock.unregister_cuda_shared_memory()
    written = memory[HEAD.size :][: shape[0] * shape[1]].reshape(*shape).cpu().numpy()
    for row, image in zip(written, expected, strict=True):
        assert len(image) > 0
        assert np.array_equal(row[: len(image)], image.scores)
