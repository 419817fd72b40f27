"""Whether a sweep's trials get a GPU when `resources.gpus` does not say. This is decided before any trial runs."""

import ast
import functools
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from sweeper import storage
from sweeper.execution import gpus
from sweeper.execution.process import child_variables, versions
from sweeper.objectives.source import Source
from sweeper.plan.cells import Plan

PROBE_SECONDS = 300  # torch may be slow to import from a network disk

CPU_LIBRARIES = {
    *("numpy", "scipy", "pandas", "sklearn", "statsmodels", "joblib", "matplotlib", "seaborn"),
    *("sweeper", "mlflow", "wandb", "hydra", "omegaconf", "yaml", "click", "tqdm", "psutil"),
} | (sys.stdlib_module_names - {"subprocess", "ctypes", "importlib", "runpy", "pickle"})
TORCH_LIBRARIES = {"torch", "torchvision", "transformers", "sentence_transformers", "lightning", "pytorch_lightning"}
OTHER_GPU_LIBRARIES = {*gpus.OTHER_FRAMEWORKS, "keras", "numba", "xgboost", "lightgbm", "catboost", "subprocess"}
_MAY_REACH_A_GPU = re.compile(
    r"(?i)cuda|gpu|fewshot|__import__|\b(system|popen|exec\w*|spawn\w*|create_subprocess\w*|instantiate)\("
)

_PROBE = """
import torch
from sweeper.execution import gpus

reason = gpus.why_unusable(ask_driver=True)
if reason is None:
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except RuntimeError as error:
        if "memory" not in str(error) and "ALLOC" not in str(error) and "busy" not in str(error):
            cause = str(error).splitlines()[0]
            reason = f"torch {torch.__version__} cannot run on it ({cause}). Install a torch that suits it"
print("reason:", reason or "")
"""


def cells_that_may_use_gpus(plan: Plan) -> list[bool]:
    """Return, for each cell, whether its trials may use a GPU. Where the objective does not say, its code is read."""
    cells = [cell.base.checked for cell in plan.cells]
    if plan.spec.resources.gpus is not None:
        return [bool(plan.spec.resources.gpus)] * len(cells)
    is_cpu_only = any(cell.uses_gpu is None for cell in cells) and _is_cpu_only(plan.source)
    return [
        cell.uses_gpu if cell.uses_gpu is not None else not is_cpu_only or _names_gpu(cell.params.values())
        for cell in cells
    ]


def asks_about_gpus(source: Source) -> bool:
    """Return whether an objective's own code names a GPU. Its result may then depend on whether it is shown one."""
    texts = list(source.texts().values())
    if source.command:
        texts += [word.encode(errors="replace") for word in source.command.portable()]
    return any(re.search(rb"(?i)cuda|gpu", text) for text in texts)


def why_unusable_here(plan: Plan) -> str | None:
    """Return why this machine's GPUs are of no use to an objective that would reach them through our torch, or None.

    A command is not asked about, since it may bring a torch of its own.
    """
    source = plan.source
    if source.command:
        return None
    if source.is_user_code:
        imported = _imports(source.texts()) or set()
        if source.given:  # a notebook's imports are not in its functions' text
            imported |= sys.modules.keys() - {"subprocess"}
        if not imported & TORCH_LIBRARIES or imported & OTHER_GPU_LIBRARIES:
            return None
    return _probe(tuple((gpu.name, gpu.uuid) for gpu in gpus.visible()))


@functools.cache
def _probe(hardware: tuple[tuple[str, str], ...]) -> str | None:
    """Have torch multiply two matrices on a GPU, in a process of its own, and return why it cannot, or None.

    That takes seconds, so a success is remembered for as long as torch, the driver and the GPUs stay the same.
    """
    driver = gpus.nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader")
    worked = storage.cache_dir() / "gpus" / storage.digest([sys.executable, versions().get("torch"), driver, hardware])
    if worked.exists():
        return None
    try:
        command = [sys.executable, "-P", "-c", _PROBE]
        done = subprocess.run(command, env=child_variables(), capture_output=True, text=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return "the driver does not answer. See `nvidia-smi`"
    _, found, reason = done.stdout.rpartition("reason:")
    if not found:
        return f"torch crashes when it tries one (status {done.returncode}). Install a torch that suits the driver"
    if not reason.strip():
        with suppress(OSError):
            storage.write(worked, "", durable=False)
    return reason.strip() or None


def _is_cpu_only(source: Source) -> bool:
    """Return whether all the objective's code is at hand, names no GPU, and imports only libraries that use none."""
    texts = {name: text for name, text in source.texts().items() if name.endswith(".py")}
    if source.command:
        words = source.command.portable()
        runs_own_script = len(words) > 1 and PurePath(words[0]).name.startswith("python") and words[1].endswith(".py")
        if not runs_own_script or _names_gpu(words) or str(PurePath(words[1])) not in texts:
            return False
    elif source.given or not source.is_user_code or not texts:
        return False
    imported = _imports(texts)
    if imported is None or _names_gpu(text.decode(errors="replace") for text in texts.values()):
        return False
    own_modules = {part.removesuffix(".py") for name in texts for part in PurePath(name).parts}
    return imported <= CPU_LIBRARIES | (own_modules - TORCH_LIBRARIES - OTHER_GPU_LIBRARIES)


def _names_gpu(values: Iterable[object]) -> bool:
    """Return whether any value's text names a GPU, or a way of running code that cannot be seen."""
    return any(_MAY_REACH_A_GPU.search(str(value)) for value in values)


def _imports(texts: dict[str, bytes]) -> set[str] | None:
    """Return the top-level names that some Python files import, or None if one of them cannot be parsed."""
    names = set()
    for text in texts.values():
        try:
            tree = ast.parse(text)
        except (SyntaxError, ValueError):
            return None
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}
