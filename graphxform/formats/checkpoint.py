"""The tensors of a checkpoint: `PREFIX.index`, and the shards `PREFIX.data-00000-of-00002` and so on."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from graphxform import mapping, wire
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.tensors import Tensor
from graphxform.errors import LoadError, TensorError, listing, printable, suggestion
from graphxform.formats.folders import files_around_checkpoint
from graphxform.formats.messages import message_class
from graphxform.formats.sorted_table import checksum, checksum_of, read_table, write_table
from graphxform.gate.inputs import Role, note, open_input, read_input

_VERSION = 1
_VIEWED_BYTES = 1 << 20
_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")

_Region = list[range]  # the indices along each dimension


class Checkpoint:
    """The tensors under a prefix. No file is opened until one is asked for.

    `part` picks a region as RestoreV2 spells it: the whole shape, then `start,length` or `-` for each dimension,
    as in "10 4 0,5:-". The empty string is the whole tensor.
    """

    def __init__(self, location: Path | None, *, streams: bool = False) -> None:
        """With `streams`, a large tensor is a view of its mapped file, and takes no memory until it is read."""
        self._location, self.streams = location, streams
        self._mapped: dict[Path, memoryview] = {}

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._table

    def entries(self) -> dict[str, Any]:
        """The BundleEntryProto of each tensor, by key."""
        with _blaming(self._index_path):
            return {key: self._entry(key) for key in self._keys()}

    def check_sizes(self) -> None:
        """Raise unless each data file is there, and long enough. No tensor is read."""
        ends: dict[Path, int] = {}
        with _blaming(self._index_path):
            stored = (data for key, data in self._table.items() if key)  # slices too, but not the header
            for entry in map(message_class("BundleEntryProto").FromString, stored):
                if not entry.slices:
                    ends[self._shard(entry)] = max(ends.get(self._shard(entry), 0), entry.offset + entry.size)
        for shard, end in ends.items():
            with _blaming(shard):
                _require_size(shard.stat().st_size, end)

    def size(self, key: str, part: str = "") -> int:
        """About how many bytes a tensor takes, without reading it."""
        with _blaming(self._index_path, key):
            entry = self._entry(key)
            count = math.prod(map(len, _region(entry, part)))
            return count if entry.dtype == DType.string else count * _element(entry).itemsize

    def read(self, key: str, part: str = "") -> Tensor:
        """A tensor, or a part of it, with its checksums verified."""
        with _blaming(self._index_path, key):
            if self.size(key, part) > wire.MAX_MESSAGE_BYTES:
                raise ValueError("it takes more than 2 GiB")
            entry = self._entry(key)
            region = _region(entry, part)
            if self.streams and not (part or entry.slices) and (tensor := self._viewed(key, entry)):
                return tensor
            if entry.slices:
                array = self._assemble(key, entry, region)
            else:
                array = self._array(key, entry)
                array = array[_within(region, _region(entry, ""))] if part else array
        return Tensor.adopting(array, DType(entry.dtype))

    def excerpt(self, keys: Iterable[str]) -> dict[str, bytes]:
        """The files, by suffix, of a checkpoint that has only these tensors, as they are stored here."""
        table, parts, offset = {}, [], 0
        for key in dict.fromkeys(keys):
            with _blaming(self._index_path, key):
                for stored, entry in self._stored(key):
                    parts.append(b"" if entry.slices else self._bytes(key, entry))
                    entry.shard_id, entry.offset = 0, 0 if entry.slices else offset
                    table[stored], offset = entry.SerializeToString(), offset + len(parts[-1])
        with _blaming(self._index_path):
            header = type(self._header)(num_shards=1, endianness=self._header.endianness, version=self._header.version)
        return {
            ".data-00000-of-00001": b"".join(parts),
            ".index": write_table({b"": header.SerializeToString()} | table),
        }

    def _stored(self, key: str) -> Iterator[tuple[bytes, Any]]:
        """The entry of a tensor and those of its slices, each with its key in the index."""
        yield key.encode(), (entry := self._entry(key))
        for piece in entry.slices:
            if (stored := _slice_key(key, _extents(piece))) not in self._table:
                raise ValueError("a slice of it is missing")
            yield stored, message_class("BundleEntryProto").FromString(self._table[stored])

    @cached_property
    def _prefix(self) -> Path:
        if self._location is None:
            raise LoadError("the graph has variables, and there is no checkpoint beside it; give one")
        with _blaming(self._location):
            return find_prefix(self._location)

    @cached_property
    def _index_path(self) -> Path:
        return Path(f"{self._prefix}.index")

    @cached_property
    def _table(self) -> dict[bytes, bytes]:
        with _blaming(self._index_path):
            return read_table(read_input(self._index_path))

    @cached_property
    def _header(self) -> Any:
        if b"" not in self._table:
            raise ValueError("the index has no header")
        header = message_class("BundleHeaderProto").FromString(self._table[b""])
        if header.version.min_consumer > _VERSION:
            raise ValueError("the checkpoint has a newer format")
        return header

    def _shard(self, entry: Any) -> Path:
        return _shard_path(self._prefix, entry.shard_id, self._header.num_shards)

    def _keys(self) -> list[str]:
        return [key.decode(errors="replace") for key in self._table if key[:1] > b"\0"]  # not the header, nor slices

    def _entry(self, key: str) -> Any:
        if not key or key not in self:
            known = self._keys()
            raise LoadError(f"{printable(str(self._index_path))}: there is no tensor {key!r}{suggestion(key, known)}")
        return message_class("BundleEntryProto").FromString(self._table[key.encode()])

    def _bytes(self, key: str, entry: Any) -> bytes:
        """What is stored for an entry that has data of its own."""
        shard = self._shard(entry)
        with _blaming(shard, key), open_input(shard) as stream:
            if min(entry.offset, entry.size) < 0:
                raise ValueError("its place in the file is damaged")
            _require_size(os.fstat(stream.fileno()).st_size, entry.offset + entry.size)
            stream.seek(entry.offset)
            data = stream.read(entry.size)
            if entry.dtype in (DType.string, DType.variant):  # whose checksums cover more than these bytes
                return data
            _check_bytes(entry, len(data), [data])
            return data

    def _viewed(self, key: str, entry: Any) -> Tensor | None:
        """A tensor that stays in its file, if it is large and lies there as a TensorProto holds it."""
        dtype, shard = DType(entry.dtype), self._shard(entry)
        if entry.size < _VIEWED_BYTES or dtype.is_quantized or dtype == DType.string or self._header.endianness:
            return None
        with _blaming(shard, key):
            if shard not in self._mapped:
                self._mapped[shard] = memoryview(mapping.borrow(shard))
            _require_size(len(self._mapped[shard]), entry.offset + entry.size)
            data = self._mapped[shard][entry.offset : entry.offset + entry.size]
            _check_bytes(entry, len(data), map(bytes, mapping.streamed([data])))
        return Tensor.viewing(dtype, _dims(entry), data)

    def _array(self, key: str, entry: Any) -> NDArray[Any]:
        """The elements of an entry that has data of its own."""
        dims, element, data = _dims(entry), _element(entry), self._bytes(key, entry)
        with _blaming(self._shard(entry), key):
            if entry.dtype == DType.string:
                return _strings(data, math.prod(dims), entry.crc32c, ">" if self._header.endianness else "<").reshape(
                    dims
                )
            array = np.frombuffer(data, element).reshape(dims)
            return array.byteswap() if self._header.endianness else array

    def _assemble(self, key: str, entry: Any, region: _Region) -> NDArray[Any]:
        """A region of a partitioned tensor, from the stored slices that overlap it."""
        array = np.empty([len(indices) for indices in region], _element(entry))
        filled = np.zeros(array.shape, bool)
        for stored in entry.slices:
            extents = _extents(stored)
            held = _spanned(extents, _dims(entry))
            common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(held, region, strict=True)]
            if not all(common):
                continue
            piece = message_class("BundleEntryProto").FromString(self._table.get(_slice_key(key, extents), b""))
            if piece.dtype != entry.dtype or _dims(piece) != [len(indices) for indices in held]:
                raise ValueError("a slice of it is missing")
            array[_within(common, region)] = self._array(key, piece)[_within(common, held)]
            filled[_within(common, region)] = True
        if not filled.all():
            raise ValueError("its slices do not cover it")
        return array


@contextmanager
def _blaming(file: Path, key: str | None = None) -> Iterator[None]:
    what = "the checkpoint" if key is None else f"the tensor {key!r}"
    try:
        yield
    except (OSError, ValueError, OverflowError, DecodeError, TensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise LoadError(f"{printable(str(file))}: cannot read {what}: {cause}") from None


def _check_bytes(entry: Any, size: int, pieces: Iterable[bytes]) -> None:
    if size != math.prod(_dims(entry)) * _element(entry).itemsize:
        raise ValueError("its size does not fit its shape")
    if checksum_of(pieces) != entry.crc32c:
        raise ValueError("it fails its checksum")


def _require_size(size: int, needed: int) -> None:
    if size < needed:
        raise ValueError(f"the file is cut short: it has {size:,} bytes, and needs at least {needed:,}")


def _latest(state: Path) -> str:
    """The path of the latest checkpoint, from the text-format CheckpointState that a Saver keeps."""
    tokens = text_format.Tokenizer(read_input(state, Role.NAMED).decode("utf-8-sig", "replace").splitlines())
    with suppress(text_format.ParseError):
        while not tokens.AtEnd():
            if tokens.TryConsume("model_checkpoint_path") and tokens.TryConsume(":"):
                return os.fsdecode(tokens.ConsumeByteString())
            tokens.NextToken()
    return ""


def find_prefix(location: Path) -> Path:
    """The prefix that is meant by itself, by one of its files, or by a folder."""
    candidates = [location, Path(_FILE_SUFFIX.sub("", str(location)))]
    if location.is_dir():
        candidates += [location / "variables" / "variables", location / "variables"]
        state = location / "checkpoint"
        if state.is_file() and (latest := _latest(state)):
            # The folder may have been moved, also from Windows.
            candidates += [location / Path(latest).name, location / PureWindowsPath(latest).name, location / latest]
        if len(indexes := list(location.glob("*.index"))) == 1:
            candidates.append(indexes[0].with_suffix(""))
        elif indexes and not state.is_file():
            raise ValueError(f"it holds several checkpoints; name one of {listing(sorted(p.stem for p in indexes))}")
    for prefix in candidates:
        if Path(f"{prefix}.index").is_file():
            for file in files_around_checkpoint(prefix):
                note(file, Role.NAMED)
            return prefix
    if candidates[1].is_file():
        raise ValueError("it has no .index file; one from before TensorFlow 0.12 must be saved again")
    raise ValueError("it has no .index file")


@lru_cache(maxsize=64)
def _shard_path(prefix: Path, index: int, count: int) -> Path:
    return Path(f"{prefix}.data-{index:05d}-of-{count:05d}")


def _dims(entry: Any) -> list[int]:
    dims = [dim.size for dim in entry.shape.dim]
    if entry.shape.unknown_rank or min(dims, default=0) < 0:
        raise ValueError("its shape is not fully known")
    return dims


def _element(entry: Any) -> np.dtype[Any]:
    dtype = DType(entry.dtype)
    if not dtype or dtype.is_handle or dtype.is_ref:
        raise ValueError(f"no constant can hold its dtype, {dtype}")
    return numpy_dtype(dtype)


def _region(entry: Any, part: str) -> _Region:
    dims = _dims(entry)
    if not part:
        return [range(size) for size in dims]
    *whole, extents = part.split()
    if list(map(int, whole)) != dims:
        raise ValueError(f"it has the shape {dims}, and the graph expects [{', '.join(whole)}]")
    pairs = [extent.partition(",") for extent in extents.split(":")]
    return _spanned([(0, -1) if start == "-" else (int(start), int(length)) for start, _, length in pairs], dims)


def _extents(piece: Any) -> list[tuple[int, int]]:
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in piece.extent]


def _spanned(extents: Sequence[tuple[int, int]], dims: Sequence[int]) -> _Region:
    """The region of a start and a length for each dimension, where a length of -1 is all of it."""
    region = [range(size) if n == -1 else range(at, at + n) for (at, n), size in zip(extents, dims, strict=False)]
    if len(extents) != len(dims) or any(not 0 <= r.start <= r.stop <= n for r, n in zip(region, dims, strict=True)):
        raise ValueError("a slice lies outside its shape")
    return region


def _within(inner: _Region, outer: _Region) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _slice_key(key: str, extents: Sequence[tuple[int, int]]) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + key.encode().replace(b"\0", b"\0\xff") + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """A signed number in bytes that sort as it does. Its leading bits, inverted, count the bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    return ((number % (1 << 8 * size)) ^ (((1 << size) - 1) << 7 * size)).to_bytes(size, "big")


def _strings(data: bytes, count: int, expected: int, byte_order: str) -> NDArray[Any]:
    """Strings lie as their lengths, a checksum of those, and then their bytes."""
    lengths, position = [], 0
    for _ in range(count):
        length, position = wire.read_varint(data, position)
        lengths.append(length)
    if position + 4 + sum(lengths) != len(data):
        raise ValueError("its strings do not have the lengths that it states")
    # The checksum is of the lengths as they lay in the writer's memory.
    if checksum(np.array(lengths, f"{byte_order}u4").tobytes(), data[position:]) != expected:
        raise ValueError("it fails its checksum")
    strings = np.empty(count, object)
    position += 4
    for index, length in enumerate(lengths):
        strings[index] = data[position : position + length]
        position += length
    return strings
