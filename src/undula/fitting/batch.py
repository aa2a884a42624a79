"""Which files some paths name, and where each one's field goes."""

import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from undula.errors import UndulaError
from undula.files import make_folder
from undula.formats.datasets import FORMATS, format_of, is_store
from undula.formats.dicom import series_of
from undula.formats.meshes import MESH_SUFFIXES
from undula.formats.scenes import is_scene
from undula.signals import SUFFIXES, stem
from undula.signals.registry import is_dicom

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def _listed(paths: Paths) -> list[Path]:
    if not paths:
        raise UndulaError("There is no input; give a file or a folder.")
    listed = map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)
    return [
        p.resolve() if p.name in ("", "..") and (is_dicom(p) or is_scene(p)) else p for p in listed
    ]


def check_name(output: Path) -> Path:
    if output.suffix.lower() != ".und":
        raise UndulaError(f"The output {output} does not end in .und; give a name that does.")
    return output


def _is_folder(path: Path, scenes: bool = True) -> bool:
    """Whether it is a folder of inputs, and not itself one, as a folder of DICOM alone is."""
    if not path.is_dir() or is_store(path) or (scenes and is_scene(path)):
        return False
    return not is_dicom(path) or any(not (i.is_file() and is_dicom(i)) for i in _inputs_in(path))


def _inputs_in(folder: Path, scenes: bool = True) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if _is_folder(path, scenes):
            yield from () if path.is_symlink() else _inputs_in(path, scenes)
        elif (
            path.is_dir()
            or is_dicom(path)
            or (
                path.is_file() and path.name.lower().endswith((*SUFFIXES, *MESH_SUFFIXES, *FORMATS))
            )
        ):
            yield path


def find_inputs(paths: Paths, datasets: bool = True) -> dict[Path, Path]:
    """Each file, with its path within the folder that named it. Hidden files are passed over."""
    found: dict[Path, tuple[Path, Path]] = {}
    for path in _listed(paths):
        path = path.resolve() if path.name in ("", "..") and is_store(path) else path
        inside = {path: Path(path.name)}
        if _is_folder(path, scenes=datasets):
            inside = {file: file.relative_to(path) for file in _inputs_in(path, scenes=datasets)}
            inside = {file: at for file, at in inside.items() if datasets or not format_of(file)}
            if not inside:
                raise UndulaError(f"{path} holds no file that Undula reads; give another folder.")
        for file, relative in inside.items():
            name = series_of(file) if file.is_file() and is_dicom(file) else file.name
            found.setdefault(file.parent.resolve() / name, (file, relative))
    return dict(found.values())


def _stem(source: Path) -> str:
    return source.name if source.is_dir() and is_scene(source) else stem(source)


def plan_outputs(
    paths: Paths, output: Path | None, mask: object = None, only: Container[str] = ()
) -> dict[Path, Path]:
    """Each input's .und file. A clash of names is refused before any folder is made.

    With `only`, folders give just their files of those suffixes.
    """
    inputs, listed = find_inputs(paths), _listed(paths)
    whole = output and output.suffix.lower() == ".und" and is_dicom(listed[0])
    several = min(len(listed), len(inputs)) > 1 or (_is_folder(listed[0]) and not whole)
    mask = Path(mask).resolve() if several and isinstance(mask, str | os.PathLike) else None
    if output and not several and not output.is_dir():
        return {listed[0]: check_name(output)}
    if output and not output.is_dir() and (output.exists() or output.suffix.lower() == ".und"):
        raise UndulaError(f"{output} cannot hold several fields; give a folder with -o.")
    outputs = {
        source: (output / relative if output else source).with_name(_stem(source) + ".und")
        for source, relative in inputs.items()
        if source.resolve() != mask
        and (not only or source in listed or source.suffix.lower() in only)
    }
    owners: dict[str, Path] = {}
    for source, target in outputs.items():
        # Names that differ only in case are one file on many systems.
        owner = owners.setdefault(str(target.resolve()).casefold(), source)
        if owner != source:
            raise UndulaError(
                f"{owner} and {source} would both be saved as {target}; fit one of them apart."
            )
    for folder in {target.parent for target in outputs.values()} if output else ():
        make_folder(folder)
    return outputs
