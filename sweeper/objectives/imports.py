"""Which of the user's own files a piece of code imports."""

import ast
import sys
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent.parent

Files = dict[Path, Path]
"""Each file, with the folder that it is imported from."""
_LIBRARIES = (Path(sysconfig.get_path("stdlib")), PACKAGE)


def installed(path: Path) -> bool:
    """Whether a file belongs to Python or a library, rather than to the user."""
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, _LIBRARIES))


def root_of(path: Path, module: str) -> Path:
    return path.parents[min(module.count(".") + (path.name == "__init__.py"), len(path.parents) - 1)]


def module_name(file: Path, root: Path) -> str:
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def user_roots(first: Path) -> list[Path]:
    folders = dict.fromkeys([first, Path.cwd(), *(Path(entry).resolve() for entry in sys.path)])
    return [folder for folder in folders if folder == first or not installed(folder)]


def module_files(name: Sequence[str], roots: Sequence[Path]) -> Files:
    """The files that importing a dotted name would run, from the first folder that has any."""
    if name and name[0] == PACKAGE.name:
        return {}
    loaded = getattr(sys.modules.get(name[0] if name else ""), "__file__", None)
    editable = [root_of(Path(loaded), name[0])] if loaded and not installed(Path(loaded)) else []
    for root in (*roots, *editable):
        bases = [root.joinpath(*name[:depth]) for depth in range(1, len(name) + 1)]
        paths = [path for base in bases for path in (base.with_name(f"{base.name}.py"), base / "__init__.py")]
        if found := {path: root for path in paths if path.is_file()}:
            return found
    return {}


def _imported(file: Path, root: Path, read: Callable[[Path], bytes]) -> Iterable[tuple[str, ...]]:
    try:
        tree = ast.parse(read(file), file)
    except (SyntaxError, ValueError, OSError):
        return  # importing it will say what is wrong
    yield (package := file.parent.relative_to(root).parts)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield from ((*base, *filter(None, (node.module or "").split(".")), alias.name) for alias in node.names)


def neighbours(start: Files, roots: Sequence[Path], read: Callable[[Path], bytes], only: str | None = None) -> Files:
    """`start`, then every file that they import, directly or not; with `only`, within that package."""
    found, pending = dict(start), list(start)
    while pending:
        file = pending.pop()
        for name in _imported(file, found[file], read):
            for path, root in module_files(name, [found[file], *roots]).items() if only in (None, *name[:1]) else ():
                if path not in found:
                    found[path] = root
                    pending.append(path)
    return found
