"""What the text formats share: a file, perhaps compressed, as chunks of whole lines in UTF-8."""

import codecs
import contextlib
import functools
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa

from ..input_file import InputFile

BLOCK_BYTES = 1 << 22
# The last chunk is at least this long, so that it holds all the notes below a table.
TAIL_BYTES = 1 << 16
EVIDENCE_BYTES = 1 << 22
COUNTING_BYTES = 1 << 17
FEED, RETURN = b"\n\r"
COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]1AY&SY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
# The first bytes of workbooks and archives, which would decode as nonsense.
PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ")
# Latin-1 decodes anything, so doubt never stops a fit. So would UTF-16 with no BOM, but it would
# garble the numbers, so it is a candidate only where there are zero bytes.
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252", "latin_1"]
WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "latin_1"]
# A stray control character occurs in text. Many in the first lines mark some binary format.
CONTROL, MOST_CONTROLS = re.compile(b"[\x00-\x08\x0e-\x1a]"), 20
# What a crash or an unfinished download leaves in place of the text.
ZEROED = re.compile(b"\0{16,}")
LINE_END = re.compile(rb"\r\n?|\n")


class Chunk(NamedTuple):
    line: int  # the number of its first line, from 1
    data: bytes
    is_last: bool

    def line_at(self, place: int) -> int:
        return self.line + count_line_ends(self.data[:place])


def count_line_ends(data: bytes) -> int:
    # NumPy counts several times as fast as `bytes.count`, in pieces that stay in the cache.
    codes = np.frombuffer(data, np.uint8)
    has_returns, count = b"\r" in data, 0
    for start in range(0, len(codes), COUNTING_BYTES):
        piece = codes[start : start + COUNTING_BYTES]
        count += int(np.count_nonzero(piece == FEED))
        if has_returns:
            following = codes[start + 1 : start + 1 + COUNTING_BYTES]
            is_return = piece == RETURN
            is_return[: len(following)] &= following != FEED
            count += int(np.count_nonzero(is_return))
    return count


class TextFile:
    def __init__(self, file: InputFile, encoding: str | None, content: bytes | None = None) -> None:
        """If there is `content`, it is read in place of the file's own bytes."""
        if content is None and file.magic.startswith(PACKED):
            raise ValueError("it is a workbook or an archive; name it .xlsx or .npz, or unpack it")
        self._file, self._given_encoding, self._content = file, encoding, content
        self._compression = next(
            (name for magic, name in COMPRESSIONS.items() if re.match(magic, file.magic)), None
        )
        self.is_plain = content is None and self._compression is None
        self.has_bom = False
        self._start = ZEROED.sub(b"", next(self._blocks(1024), b""))
        self._is_wide = 8 * self._start.count(0) > len(self._start)

    def _blocks(self, size: int) -> Iterator[bytes]:
        with contextlib.ExitStack() as files:
            stream: Any = io.BytesIO(self._content or b"")
            if self._content is None:
                stream = files.enter_context(open(self._file.path, "rb"))
            if self._compression:
                stream = pa.CompressedInputStream(stream, self._compression)
            while block := stream.read(size):
                yield block

    @functools.cached_property
    def encoding(self) -> str:
        """The codec that gives the same bytes back."""
        name = codecs.lookup(self._given_encoding or self._detect()).name.removesuffix("-sig")
        if name == "utf-16":
            return "utf-16-be" if self._start.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
        return name

    def _detect(self) -> str:
        candidates, evidence = ENCODINGS, b""
        if self._is_wide or self._start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            candidates = WIDE_ENCODINGS
            # It must not end inside a character, which is two bytes, or four from D8 to DB on.
            evidence = self._start[: len(self._start) // 2 * 2]
            evidence = re.sub(b"(?s)(?:.[\xd8-\xdb]|[\xd8-\xdb].)\\Z", b"", evidence)
        else:
            # Only the lines that are not ASCII say anything, and they may be few and far between.
            for lines in _whole_lines(self._blocks(BLOCK_BYTES)):
                if not lines.isascii():
                    evidence += b"".join(x for x in lines.splitlines(True) if not x.isascii())
                if len(evidence) > EVIDENCE_BYTES:
                    break
        # Tables are not prose, so no candidate is rejected for looking untidy.
        found = charset_normalizer.from_bytes(evidence, cp_isolation=candidates, threshold=1e9)
        # Valid UTF-8 is no accident, however well the bytes read in another encoding.
        return max(found, key=lambda match: "utf_8" in match.could_be_from_charset).encoding

    def _decoded(self) -> Iterator[bytes]:
        """Most large files are all ASCII, and their encoding is never looked for."""
        decoder, offset = None, 0
        # The empty block at the end shows whether the last character is whole.
        for block in chain(self._blocks(BLOCK_BYTES), [b""]):
            text = block
            if decoder or self._given_encoding or self._is_wide or not block.isascii():
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                try:
                    text = decoder.decode(block, final=not block).encode()
                except UnicodeDecodeError as error:
                    place = offset + len(block) - len(error.object) + error.start
                    message = f"byte {place} is not {self.encoding}; check --encoding"
                    raise ValueError(message) from None
            if offset == 0:
                if len(CONTROL.findall(ZEROED.sub(b"", text[:1000]))) > MOST_CONTROLS:
                    raise ValueError("this is not a CSV, TSV, Parquet or .npy file")
                self.has_bom = text.startswith(codecs.BOM_UTF8)
                text = text.removeprefix(codecs.BOM_UTF8)
            offset += len(block)
            yield text

    def chunks(self, first_line: int = 1) -> Iterator[Chunk]:
        """The text from a line on. There is always a last chunk, even if it is empty."""
        line, held = 1, []
        for data in _whole_lines(self._decoded()):
            if line < first_line:
                ends = [end.end() for end in islice(LINE_END.finditer(data), first_line - line)]
                line += len(ends)
                data = data[ends[-1] :] if line == first_line else b""
            held.append(data)
            while sum(map(len, held[1:])) >= TAIL_BYTES:
                chunk = Chunk(line, held.pop(0), is_last=False)
                line += count_line_ends(chunk.data)
                if chunk.data:
                    yield _undamaged(chunk)
        yield _undamaged(Chunk(line, b"".join(held), is_last=True))

    def lines(self, first_line: int = 1) -> Iterator[tuple[int, str]]:
        """With their numbers. It is slow, and serves headers and error messages."""
        for chunk in self.chunks(first_line):
            yield from enumerate(map(bytes.decode, chunk.data.splitlines()), chunk.line)


def _whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut only at line ends."""
    unfinished: list[bytes] = []
    for block in blocks:
        # A return at the very end may be the first half of a line end.
        cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if cut:
            yield b"".join([*unfinished, memoryview(block)[:cut]])
            unfinished = []
        unfinished.append(block[cut:])
    yield b"".join(unfinished)


def _undamaged(chunk: Chunk) -> Chunk:
    if b"\0" in chunk.data and (zeros := chunk.data.find(b"\0\0")) >= 0:
        raise ValueError(
            f"line {chunk.line_at(zeros)} holds NUL bytes, so the file is damaged or unfinished"
        )
    return chunk
