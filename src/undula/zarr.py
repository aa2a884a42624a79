"""A Zarr 3 codec that stores each chunk as a `.und` file. It is how Undula runs under Dask."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError

try:
    from zarr.abc.codec import ArrayBytesCodec
    from zarr.registry import register_codec
except ModuleNotFoundError as error:
    raise UndulaError("The codec needs Zarr 3; run `pip install 'undula[zarr]'`.") from error

NAME = "undula"


@dataclass(frozen=True, kw_only=True)
class UndulaCodec(ArrayBytesCodec):
    """The options are those of `undula.fit`. They hold for each chunk on its own.

    >>> zarr.create_array(..., serializer=UndulaCodec(max_error=0.01), compressors=None)
    """

    is_fixed_size = False

    max_error: float | str | None = None
    psnr: float | None = None
    labels: bool | None = None

    def __post_init__(self) -> None:
        options = FitOptions(**asdict(self))
        if "=" in str(options.max_error):
            raise UndulaError(f"max_error is {self.max_error!r}; give one bound for the array.")
        for name in asdict(self):  # As JSON can hold them.
            object.__setattr__(self, name, getattr(options, name))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return {"name": NAME, "configuration": given}

    def validate(self, *, shape: Any, dtype: Any, chunk_grid: Any) -> None:
        if (native := dtype.to_native_dtype()).kind not in "biufc":
            raise UndulaError(f"The array holds {native}; use Undula's codec for numbers only.")

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("A chunk's size depends on its values.")

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        chunk, fill = chunk_data.as_numpy_array(), chunk_spec.fill_value
        return chunk_spec.prototype.buffer.from_bytes(
            await asyncio.to_thread(self._encode, chunk, fill)
        )

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        chunk = await asyncio.to_thread(_decode, chunk_data.to_bytes(), chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)

    def _encode(self, chunk: np.ndarray, fill: Any) -> bytes:
        from undula.fitting.datasets import DatasetInput
        from undula.signals.datasets import Group, Tree, Variable
        from undula.storage.container import to_bytes

        chunk = np.asarray(chunk, chunk.dtype.newbyteorder("="))
        # Zarr pads the chunks at an array's ends with its fill value. Elsewhere a zero is data.
        padded = any((chunk.take(-1, axis) == fill).all() for axis in range(chunk.ndim))
        variable = Variable(chunk, None, {"_FillValue": fill} if padded or fill != 0 else {})
        options = FitOptions(**asdict(self), threads=1)  # Zarr and Dask run chunks side by side.
        dataset = DatasetInput(Tree({"": Group()}, {"data": variable}), None, options).fit(None)
        return to_bytes(dataset.to_container(dataset.report))


def _decode(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    from undula.fields.dataset import from_bytes
    from undula.fields.grids import View

    variables = from_bytes(data, "A chunk").rendered(View()).variables
    if [each.values.shape for each in variables.values()] != [tuple(shape)]:
        raise UndulaError("A chunk does not have the array's chunk shape; write it again.")
    return variables.popitem()[1].whole()


register_codec(NAME, UndulaCodec)
