"""Writes a few valid inputs for each fuzzer: seeds.py FOLDER."""

import hashlib
import io
import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from http_seeds import http_seeds
from photo_support import brightness_model
from PIL import Image
from request_seeds import request_seeds

ROOT = Path(__file__).parents[2]
VALUES = np.arange(24).reshape(2, 3, 4)
ARRAYS = [VALUES.astype(t) for t in ("f4", ">f8", "u4", "i2", "f2", "?")] + [VALUES.T, np.int8(3)]


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def pictures(kind, modes, **options):
    pixels = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 17, 3), dtype="u1"))
    return [saved(pixels.convert(mode).save, kind, **options) for mode in modes]


def photos():
    exif = Image.Exif()
    exif[0x0112] = 6
    yield from pictures("jpeg", ["RGB", "L", "CMYK"], exif=exif)
    yield from pictures("jpeg", ["RGB"], progressive=True)
    yield from pictures("png", ["RGB", "RGBA", "P", "1", "I;16"], exif=exif)
    for lossless in (False, True):
        yield from pictures("webp", ["RGB", "RGBA"], exif=exif, lossless=lossless)


def gguf_files(folder):
    path = folder / "seed.gguf"
    for kind in (gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.Q4_0):
        writer = gguf.GGUFWriter(path, "test")
        writer.add_array("words", ["a", "bc"])
        writer.add_tensor("w", gguf.quantize(np.ones((2, 32), "f4"), kind), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        yield path.read_bytes()


def state_file():
    metadata = {"version": "1", "name": "x", "expiry_ms": "5", "sha256": "0" * 64}
    index = {
        "__metadata__": {f"tensord.{key}": value for key, value in metadata.items()},
        "tensor": {"dtype": "U8", "shape": [2, 18], "data_offsets": [0, 36]},
    }
    index["__metadata__"]["tensord.dtype:tensor"] = "q4_0"
    header = json.dumps(index, separators=(",", ":")).encode()
    file = len(header).to_bytes(8, "little") + header + bytes(36)
    return file.replace(b"0" * 64, hashlib.sha256(file).hexdigest().encode())


def all_seeds(folder):
    """It also leaves light.onnx in the folder, for http_fuzzer to serve."""
    brightness_model(folder / "light.onnx")
    return {
        "npy": [saved(np.save, array) for array in ARRAYS],
        "npz": [saved(np.savez, a=VALUES, b=ARRAYS[0]), saved(np.savez_compressed, VALUES)],
        "safetensors": [safetensors.numpy.save({"a": ARRAYS[0], "b": ARRAYS[2]}), state_file()],
        "gguf": list(gguf_files(folder)),
        "csv": [b'\xef\xbb\xbfx,y\r\n1,"2.5"\r\n\r\n', b"# a\n1,5;2e3\nnan;-inf\n", b"1\t2\n3 4"],
        "png": pictures("png", ["RGB", "RGBA", "P", "1", "I;16"]),
        "jpg": pictures("jpeg", ["RGB", "L", "CMYK"]) + pictures("jpeg", ["RGB"], progressive=True),
        "photo": list(photos()),
        "txtpb": [path.read_bytes() for path in (ROOT / "examples/programs").glob("*.txtpb")],
        "http": http_seeds(),
        "request": request_seeds(),
        "state": [state_file()],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for target, seeds in all_seeds(folder).items():
        (folder / target).mkdir(exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / target / f"seed{number}").write_bytes(seed)
