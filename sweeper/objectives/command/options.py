"""How a script takes each option, as far as its calls to argparse or click say. The script is read, never run."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sweeper.errors import Refusal

_TAKE_VALUES = ("HfArgumentParser", "fire.Fire", "jsonargparse", "LightningCLI")  # for switches too


@dataclass(frozen=True)
class Option:
    """One declared option, in argparse's terms."""

    flag: str
    """This is empty for a positional argument."""
    action: str = "store"
    takes_several: bool = False
    type_name: str = ""
    default: Any = None
    dest: str = ""
    """This is empty unless the script gives one."""
    const: Any = None


@dataclass
class Options:
    """The options that a script declares, and the words with which to set them."""

    by_name: dict[str, list[Option]] = field(default_factory=dict)
    """Each option is listed under each of its flags and under its destination, with `_` for `-`."""
    takes_values: bool = False
    """This is true if the script's parser wants a value even for a switch."""
    ignores_unknown: bool = False

    @classmethod
    def of(cls, sources: Iterable[str]) -> "Options":
        """Return the options that some Python files declare."""
        options = cls()
        for source in sources:
            options.takes_values |= any(name in source for name in _TAKE_VALUES)
            options.ignores_unknown |= "parse_known_args" in source
            with suppress(SyntaxError, ValueError):
                for node in ast.walk(ast.parse(source)):
                    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("add_argument", "option"):
                        options._add(node)
        return options

    def _add(self, call: ast.Call) -> None:
        """List the option that a call of `add_argument` or `click.option` declares."""
        spellings = [arg.value for arg in call.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
        if not spellings:
            return
        keywords = {keyword.arg: _literal_or_source(keyword.value) for keyword in call.keywords}
        declared = _declared(spellings, keywords)
        names = {spelling.partition("/")[0].strip().lstrip("-").replace("-", "_") for spelling in spellings}
        if keywords.get("dest"):
            names.add(keywords["dest"])
        for name in names:
            self.by_name.setdefault(name, []).extend(declared)

    def find(self, name: str) -> list[Option]:
        """Return the options that a parameter's name may mean."""
        return self.by_name.get(name.replace("-", "_"), [])

    def ordered(self, names: Iterable[str]) -> list[str]:
        """Return parameters' names with the positional ones first, in the order in which the script declares them."""
        positionals = [name for name, options in self.by_name.items() if not options[0].flag]
        position = {name: index for index, name in enumerate(positionals)}
        return sorted(names, key=lambda name: position.get(name.replace("-", "_"), len(positionals)))

    def warning(self, name: str, value: Any, joined: bool) -> str | None:
        """Return a warning if a value may not reach the script. Refuse a name that it would take for another."""
        if self.find(name):
            return None
        if longer := [other for other in self.by_name if other.startswith(name.replace("-", "_"))]:
            raise Refusal(f"The script has no --{name}, and would take it for {self.by_name[longer[0]][0].flag}.")
        if self.ignores_unknown:
            return f"The script does not seem to have --{name}, and ignores options that it lacks."
        if value is False and not (self.takes_values or joined):
            return f"{name}=false leaves out --{name}. If the program wants a value there, write --{name} {{{name}}}."
        return None

    def words(self, name: str, value: Any, joined: bool = False) -> list[str]:
        """Return the words that set a parameter. If `joined`, a flag and its value are one word, `--name=value`."""
        known = self.find(name)
        option = known[0] if known else Option(f"--{name}", takes_several=not joined)
        if value is None and (known or not joined):
            return _null_words(name, known)
        if any(other.action == "store_const" for other in known):
            return _constant_words(name, value, known)
        if isinstance(value, bool):
            switch = self._switch_words(name, value, known, joined)
            if switch is not None:
                return switch
        if isinstance(value, list | tuple) and option.action == "append":
            return [f"{option.flag}={_text(part)}" for part in value]
        if isinstance(value, list | tuple) and option.takes_several:
            texts = [_text(part) for part in value]
            return [option.flag, *texts] if option.flag else texts
        text = "" if value is False and option.type_name == "bool" else _text(value)  # bool("False") is true
        if not option.flag:
            return [text]
        return [f"{option.flag}={text}"] if joined or text.startswith("-") else [option.flag, text]

    def _switch_words(self, name: str, value: bool, known: list[Option], joined: bool) -> list[str] | None:
        """Return the words that turn a switch on or off, or None if the option takes a value instead."""
        if not known:
            if self.takes_values or joined:
                return None
            return [f"--{name}"] if value else []
        if known[0].action == "BooleanOptionalAction":
            return [known[0].flag if value else f"--no-{known[0].flag[2:]}"]
        switches = [option for option in known if option.action in ("store_true", "store_false")]
        if not switches:
            return None
        if len(switches) == 1 and _names_negative_flag(name, switches[0]):
            return [switches[0].flag] if value else []
        for option in switches:
            if (option.action == "store_true") == value:
                return [option.flag]
        if switches[0].default not in (None, value):
            raise Refusal(
                f"{name}={str(value).lower()} cannot reach the script: {switches[0].flag} is its default too."
            )
        return []


def _text(value: Any) -> str:
    """Return a value as one word."""
    return json.dumps(value) if isinstance(value, dict | list | tuple) else str(value)


def _literal_or_source(node: ast.expr) -> Any:
    """Return the value of a constant, or the source text of any other expression."""
    return node.value if isinstance(node, ast.Constant) else ast.unparse(node)


def _declared(spellings: list[str], keywords: dict[str | None, Any]) -> list[Option]:
    """Return the option that a call's arguments declare, or the two of click's `--on/--off`."""
    flags = [spelling for spelling in spellings if spelling.startswith("-")]
    long_flags = [flag for flag in flags if flag.startswith("--")]
    flag = next(iter(long_flags or flags), "")
    if "/" in flag:
        return [Option(part.strip(), action) for part, action in zip(flag.split("/"), ("store_true", "store_false"))]
    if keywords.get("is_flag"):
        action = "store_true"
    elif keywords.get("multiple"):
        action = "append"
    else:
        action = str(keywords.get("action", "store")).rpartition(".")[2]
    option = Option(
        flag,
        action,
        takes_several=keywords.get("nargs") not in (None, "?"),
        type_name=str(keywords.get("type")),
        default=keywords.get("default"),
        dest=keywords.get("dest") or "",
        const=keywords.get("const"),
    )
    return [option]


def _null_words(name: str, known: list[Option]) -> list[str]:
    """Return no word for a null if that is the option's default, and refuse it otherwise."""
    is_switch = any(option.action in ("store_true", "store_false") for option in known)
    if known and known[0].flag and known[0].default is None and not is_switch:
        return []
    default = f"its default, {known[0].default}" if known and known[0].default is not None else "its own default"
    raise Refusal(
        f"{name}=null cannot reach the script: without --{name}, it would run with {default}. Give the value that it "
        f"takes for none, such as {name}=None or {name}=0. To run its default, leave the parameter out with `unset`."
    )


def _constant_words(name: str, value: Any, known: list[Option]) -> list[str]:
    """Return the flag that stores a value as its constant, or no word if the value is the default."""
    for option in known:
        if option.action == "store_const" and option.const == value:
            return [option.flag]
    if value is True:
        return [known[0].flag]
    if value not in (False, known[0].default):
        raise Refusal(f"{name}={value} cannot reach the script: {known[0].flag} takes no value.")
    return []


def _names_negative_flag(name: str, option: Option) -> bool:
    """Return whether a parameter is named after a flag such as `--no-cache`, not after what that sets to false."""
    if option.action != "store_false":
        return False
    name = name.replace("-", "_")
    return name != option.dest if option.dest else name.startswith("no_")
