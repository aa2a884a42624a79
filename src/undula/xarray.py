"""xarray's backend for `.und` files. xarray imports it at every start, so it imports little."""

import os
from pathlib import Path
from typing import Any

from xarray import DataTree
from xarray.backends import BackendEntrypoint


class UndulaBackend(BackendEntrypoint):
    """`xarray.open_dataset("climate.und")`. Only the values that are used are decoded."""

    description = "Open Undula's .und files"
    supports_groups = True
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "group", "mask_and_scale", "decode_times"),
        *("concat_characters", "decode_coords", "use_cftime", "decode_timedelta"),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        named = isinstance(filename_or_obj, str | os.PathLike)
        return named and os.fsdecode(filename_or_obj).lower().endswith(".und")

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> Any:
        return self._open(filename_or_obj, False, **options)["/"]

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, Any]:
        return self._open(filename_or_obj, True, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> DataTree:
        return DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

    def _open(
        self, path: Any, below: bool, group: str | None = None, **decoding: Any
    ) -> dict[str, Any]:
        from undula.fields import loading
        from undula.fields.dataset import Dataset
        from undula.fields.grids import View
        from undula.formats.xarray_objects import to_xarray
        from undula.signals.datasets import lineage, named

        tree = Dataset.of(loading.open_samples(Path(path).expanduser())).rendered(View())
        top = named(tree.groups, group or "", "group")[0]
        return {
            "/" + name.removeprefix(top).lstrip("/"): to_xarray(tree, name, **decoding)
            for name in tree.groups
            if name == top or (below and top in lineage(name))
        }
