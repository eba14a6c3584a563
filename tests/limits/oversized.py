"""Files beyond each limit. Every function writes one at `path`, `scale` times past the limit where that applies."""

import bz2
import gzip
import json
import lzma
import pickle
import shutil
import struct
import zipfile

from sdkiln_backends.protocol.units import MIB
from sdkiln_resources import PRACTICE_MODEL
from tests.support.checkpoints import write_header

_ENTRY = '{"dtype":"F16","shape":[0],"data_offsets":[0,0]}'
_OLD_START = b"".join(pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {}))


def header(path, text):
    path.write_bytes(struct.pack("<Q", len(text)) + text.encode())


def tensors(path, count):
    header(path, "{" + ",".join(f'"t{number}":{_ENTRY}' for number in range(count)) + "}")


def long_name(path, repeats):
    write_header(path, {"lora_unet_" + "attn2_to_k_" * repeats + ".lora_up.weight": [4, 4]})


def config(path, text):
    shutil.copytree(PRACTICE_MODEL, path, ignore=shutil.ignore_patterns("*.safetensors"))
    stored = json.dumps(json.loads((path / "unet/config.json").read_text()))
    (path / "unet/config.json").write_text(f'{stored[:-1]}, "extra": {text}}}')


def zipped_pickle(path, program, others=0):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + program + b".")
        for number in range(others):
            archive.writestr(f"archive/data/{number:0200}", b"")


def old_pickle(path, program):
    path.write_bytes(_OLD_START + b"\x80\x02" + program + b".")


def packed_log(path, method, megabytes):
    piece = b"[TRT] [V] Tactic 0x1 took 0.5 ms".ljust(63) + b"\n"
    path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[method].compress(piece * (MIB // 64)) * megabytes)


def zip_of_logs(path, megabytes):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(megabytes // 100):
            archive.writestr(f"{number}.log", "text")
            archive.getinfo(f"{number}.log").file_size = 100 * MIB  # only what the index says is looked at
