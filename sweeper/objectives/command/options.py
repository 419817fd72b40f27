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
    flag: str
    action: str = "store"
    several: bool = False
    kind: str = ""
    default: Any = None
    dest: str = ""
    """If it was given."""
    const: Any = None


def _text(value: Any) -> str:
    return json.dumps(value) if isinstance(value, dict | list | tuple) else str(value)


@dataclass
class Options:
    by_name: dict[str, list[Option]] = field(default_factory=dict)
    """Under each of its flags and its destination, with `_` for `-`."""
    takes_values: bool = False
    ignores_unknown: bool = False

    @classmethod
    def of(cls, sources: Iterable[bytes]) -> "Options":
        options = cls()
        for source in sources:
            options.takes_values |= any(name.encode() in source for name in _TAKE_VALUES)
            options.ignores_unknown |= b"parse_known_args" in source
            with suppress(SyntaxError, ValueError):
                for node in ast.walk(ast.parse(source)):
                    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("add_argument", "option"):
                        options._add(node)
        return options

    def _add(self, call: ast.Call) -> None:
        given = [word.value for word in call.args if isinstance(word, ast.Constant) and isinstance(word.value, str)]
        settings: dict[str | None, Any] = {
            word.arg: word.value.value if isinstance(word.value, ast.Constant) else ast.unparse(word.value)
            for word in call.keywords
        }
        flags = sorted((flag for flag in given if flag.startswith("-")), key=lambda flag: not flag.startswith("--"))
        if not given:
            return
        action = str(settings.get("action", "store")).rpartition(".")[2]
        action = "store_true" if settings.get("is_flag") else "append" if settings.get("multiple") else action
        if flags and "/" in flags[0]:  # click's --on/--off
            pairs = zip(flags[0].split("/"), ("store_true", "store_false"))
            found = [Option(flag.strip(), kind) for flag, kind in pairs]
        else:
            several = settings.get("nargs") not in (None, "?")
            kind, default, dest = str(settings.get("type")), settings.get("default"), settings.get("dest") or ""
            found = [Option(flags[0] if flags else "", action, several, kind, default, dest, settings.get("const"))]
        names = {flag.partition("/")[0].strip().lstrip("-").replace("-", "_") for flag in given}
        for name in names | {settings.get("dest") or ""} - {""}:
            self.by_name.setdefault(name, []).extend(found)

    def find(self, name: str) -> list[Option]:
        return self.by_name.get(name.replace("-", "_"), [])

    def ordered(self, names: Iterable[str]) -> list[str]:
        """Positionals first, as the script declares them."""
        declared = [name for name, options in self.by_name.items() if not options[0].flag]
        return sorted(names, key=lambda name: [*declared, key := name.replace("-", "_")].index(key))

    def doubt(self, name: str, value: Any) -> str | None:
        """What may keep a value from arriving."""
        if self.find(name):
            return None
        if longer := [other for other in self.by_name if other.startswith(name.replace("-", "_"))]:
            raise Refusal(f"The script has no --{name}, and would take it for {self.by_name[longer[0]][0].flag}.")
        if self.ignores_unknown:
            return f"The script does not seem to have --{name}, and ignores options that it lacks."
        if value is False and not self.takes_values:
            return f"{name}=false leaves out --{name}. If the program wants a value there, write --{name} {{{name}}}."
        return None

    def words(self, name: str, value: Any, joined: bool = False) -> list[str]:
        """With `joined`, as `--name=value`."""
        known = self.find(name)
        option = known[0] if known else Option(f"--{name}", several=not joined)
        if value is None and not (joined and not known):
            return []
        if constants := [other for other in known if other.action == "store_const"]:
            chosen = [other.flag for other in constants if other.const == value] or [option.flag] * (value is True)
            if not chosen and value not in (False, option.default):
                raise Refusal(f"{name}={value} cannot reach the script: {option.flag} takes no value.")
            return chosen[:1]
        if isinstance(value, bool) and (switched := self._switch(name, value, known, joined)) is not None:
            return switched
        if isinstance(value, list | tuple) and option.action == "append":
            return [f"{option.flag}={_text(part)}" for part in value]
        if isinstance(value, list | tuple) and option.several:
            return [*filter(None, [option.flag]), *map(_text, value)]
        text = "" if value is False and option.kind == "bool" else _text(value)  # bool("False") is true
        if not option.flag:
            return [text]
        return [f"{option.flag}={text}"] if joined or text.startswith("-") else [option.flag, text]

    def _switch(self, name: str, value: bool, known: list[Option], joined: bool) -> list[str] | None:
        """None where the option takes a value."""
        if not known:
            return None if self.takes_values or joined else [f"--{name}"] * value
        if known[0].action == "BooleanOptionalAction":
            return [known[0].flag if value else f"--no-{known[0].flag[2:]}"]
        switches = [option for option in known if option.action in ("store_true", "store_false")]
        if not switches:
            return None
        for option in switches:
            # `no_x=true` asks for the flag `--no-x`, as does the name of a flag that stores under another.
            plain = name.replace("-", "_")
            asked = plain != option.dest if option.dest else plain.startswith("no_")
            if len(switches) == 1 and asked and option.action == "store_false":
                return [option.flag] * value
            if (option.action == "store_true") == value:
                return [option.flag]
        if switches[0].default not in (None, value):
            raise Refusal(
                f"{name}={str(value).lower()} cannot reach the script: {switches[0].flag} is its default too."
            )
        return []
