"""The peer on the wire: YOLOv8 predict as a Python gRPC service that runs torchvision.

It speaks tensord's protocol, so that the same load generator drives both.
"""

import argparse
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import peers
import torch
from services import protocol_messages

PREDICT = peers.YoloSetting(0.25, False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("descriptors", type=Path)
    parser.add_argument("--device", required=True)
    options = parser.parse_args()
    messages = protocol_messages(options.descriptors)
    request_type, response_type = messages["DetectRequest"], messages["DetectResponse"]
    torch.set_num_threads(1)  # The service's own threads use the cores.
    warnings.filterwarnings("ignore", "The given buffer is not writable")

    def detect(request: Any, _context: Any) -> Any:
        tensor = request.op.predictions.tensor
        heads = torch.frombuffer(tensor.data, dtype=torch.float32).reshape(*tensor.shape)
        response = response_type()
        for found in peers.yolo_per_image(heads.to(options.device), PREDICT):
            boxes, scores, classes, anchors = (values.flatten().tolist() for values in found)
            response.images.add(boxes=boxes, scores=scores, classes=classes, anchors=anchors)
        return response

    handler = grpc.unary_unary_rpc_method_handler(
        detect, request_type.FromString, response_type.SerializeToString
    )
    server = grpc.server(
        ThreadPoolExecutor(8),
        [grpc.method_handlers_generic_handler("tensord.v1.TensorService", {"Detect": handler})],
        options=[("grpc.max_receive_message_length", -1)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
