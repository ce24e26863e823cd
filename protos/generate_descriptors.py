"""Regenerate the two files descriptors.pb: that of TensorFlow from the .proto files in this folder, and that of ONNX.

    pip install grpcio-tools . && python protos/generate_descriptors.py

The result is a FileDescriptorSet, not generated Python: generated code is tied to the protobuf
version that made it, while any version can build classes from descriptors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from graphxform.formats.messages import tensorboard_files

FOLDER = Path(__file__).parent
DESCRIPTORS = FOLDER.parent / "graphxform" / "formats" / "descriptors.pb"
ONNX_DESCRIPTORS = FOLDER.parent / "graphxform" / "export" / "onnx" / "descriptors.pb"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        imports = Path(scratch, "tensorboard.pb")
        imports.write_bytes(FileDescriptorSet(file=tensorboard_files()).SerializeToString())
        flags = [f"--descriptor_set_in={imports}", f"--descriptor_set_out={DESCRIPTORS}", "--proto_path=."]
        sources = sorted(path.name for path in FOLDER.glob("*.proto"))
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *sources], cwd=FOLDER, check=True)
    flags = [f"--descriptor_set_out={ONNX_DESCRIPTORS}", "--proto_path=onnx"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, "onnx.proto"], cwd=FOLDER, check=True)
