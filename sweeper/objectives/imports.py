"""Finding which of the user's own files a piece of code imports, by reading it."""

import ast
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
"""This is sweeper's own folder."""
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))

Files = dict[Path, Path]
"""This maps each file to its root, the folder that it is imported from: `src/pkg/a.py` to `src`."""


def installed(path: Path) -> bool:
    """Return whether a file belongs to Python, sweeper or a library, rather than to the user."""
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    return path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(PACKAGE)


def root_of(path: Path, module: str) -> Path:
    """Return the folder from which a file is imported under a dotted name."""
    depth = module.count(".")
    if path.name == "__init__.py":
        depth += 1
    return path.parents[min(depth, len(path.parents) - 1)]


def module_name(file: Path, root: Path) -> str:
    """Return the dotted name under which a file is imported from a folder."""
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def user_roots(first: Path) -> list[Path]:
    """Return the folders that the user's modules may lie in: `first`, the working folder, and those of `sys.path`."""
    folders = dict.fromkeys([first, Path.cwd(), *(Path(entry).resolve() for entry in sys.path)])
    return [folder for folder in folders if folder == first or not installed(folder)]


def module_files(name: Sequence[str], roots: Sequence[Path]) -> Files:
    """Return the files that importing a dotted name, given in parts, would run. The first root that has any counts."""
    if not name or name[0] == PACKAGE.name:
        return {}
    roots = list(roots)
    loaded = getattr(sys.modules.get(name[0]), "__file__", None)
    if loaded and not installed(Path(loaded)):  # an editable install need not be on the path
        roots.append(root_of(Path(loaded), name[0]))
    for root in roots:
        files = _files_under(root, name)
        if files:
            return dict.fromkeys(files, root)
    return {}


def _files_under(root: Path, name: Sequence[str]) -> list[Path]:
    """Return the files that exist under one root for `a`, `a.b` and `a.b.c`, given the parts of `a.b.c`."""
    candidates = []
    for depth in range(1, len(name) + 1):
        base = root.joinpath(*name[:depth])
        candidates += [base.with_name(f"{base.name}.py"), base / "__init__.py"]
    return [path for path in candidates if path.is_file()]


def with_imports(
    start: Files, roots: Sequence[Path], read: Callable[[Path], bytes], package: str | None = None
) -> Files:
    """Return `start`, and then every file that they import, directly or not. If `package` is given, stay within it."""
    found = dict(start)
    pending = list(start)
    while pending:
        file = pending.pop()
        for name in _imported_names(file, found[file], read):
            if package is not None and name[:1] != (package,):
                continue
            for path, root in module_files(name, [found[file], *roots]).items():
                if path not in found:
                    found[path] = root
                    pending.append(path)
    return found


def _imported_names(file: Path, root: Path, read: Callable[[Path], bytes]) -> Iterator[tuple[str, ...]]:
    """Yield the parts of each absolute name that a file imports anywhere, starting with its own package."""
    try:
        tree = ast.parse(read(file), file)
    except (SyntaxError, ValueError, OSError):
        return  # importing it will say what is wrong
    package = file.parent.relative_to(root).parts
    yield package
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield tuple(alias.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            module = tuple(node.module.split(".")) if node.module else ()
            if node.level:  # the number of leading dots
                module = package[: len(package) - node.level + 1] + module
            for alias in node.names:
                yield (*module, alias.name)
