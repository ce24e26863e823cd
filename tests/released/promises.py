"""What the imported graphxform offers its users, as facts that a later version can be held to.

This runs on a release, to make its snapshot, and on today's code. So it must work with both.
"""

import dataclasses
import enum
import inspect
import typing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import graphxform as gx
from graphxform import compat, errors
from graphxform.cli import main

Facts = dict[str, list[str]]

SIGNATURE = "()"  # ends the name of an entry that lists parameters
_PROTOCOLS = "__bool__ __contains__ __delitem__ __getitem__ __iter__ __len__ __setitem__".split()


def offered(model: Path) -> Facts:
    """Every name, flag, option and JSON key. `model` is a graph with a function, which serves to make objects."""
    objects = _objects(model)
    facts = {"graphxform.errors.NotAGraphError": _bases(errors.NotAGraphError)}
    facts["graphxform.errors.OtherKindError"] = _bases(errors.OtherKindError)
    facts[f"graphxform.compat.TransformGraph{SIGNATURE}"] = _parameters(compat.TransformGraph)
    for name in gx.__all__:
        facts |= _of_name(f"gx.{name}", getattr(gx, name), objects)
    for name, instance in objects.items():
        facts |= {} if name.startswith("gx.") else _of_members(name, type(instance), instance)
        if hasattr(instance, "to_dict"):
            facts[f"json {name}"] = sorted(set(_keys(instance.to_dict())))
    return facts | _of_commands() | _of_passes()


def breaches(promised: Facts, facts: Facts) -> list[str]:
    """A line for each promise that is not kept. To add is no breach, if what worked before still works."""
    found = [f"{name} is gone" for name in promised if name not in facts]
    for name, old in promised.items():
        new = facts.get(name, old)
        if not (_takes_the_same_calls(old, new) if name.endswith(SIGNATURE) else set(old) <= set(new)):
            found.append(f"{name} was {old}, and is {new}")
    return found


def _takes_the_same_calls(old: list[str], new: list[str]) -> bool:
    def is_kept(parameter: str, successor: str) -> bool:
        return parameter in (successor, successor.partition("=")[0])  # it may have gained a default

    positional = old[: old.index("*")] if "*" in old else old
    added = [each for each in new if not any(is_kept(parameter, each) for parameter in old)]
    return (
        all(any(is_kept(parameter, each) for each in new) for parameter in old if parameter != "*")
        and all(map(is_kept, positional, new))
        and all("=" in each or each.startswith("*") for each in added)
    )


def _objects(model: Path) -> dict[str, object]:
    """An instance of each class that has attributes of its own, and of each result whose class has no public name."""
    contexts = []

    class Look(gx.Pass):
        def run(self, module, context):
            contexts.append(context)

    module, faulty = gx.load(model), gx.load(b'node { name: "y" op: "Relu" input: "missing" }')
    report, function = gx.transform(module, Look()), next(iter(module.functions.values()))
    value = function.results[0].value
    with TemporaryDirectory() as folder:
        [outcome] = gx.convert(model, Path(folder, "out.pb"))
    public = [module, module.graph, value.node, value, value.type, function, function.arguments[0], function.results[0]]
    public += [report, *contexts, gx.Tensor.of(1.0, "float32")]
    return {f"gx.{type(instance).__name__}": instance for instance in public} | {
        "attrs": value.node.attrs,
        "use": value.uses[0],
        "fault": gx.verify(faulty)[0],
        "pass report": report.passes[0],
        "outcome": outcome,
        "summary": gx.inspect(module),
        "node summary": gx.inspect(module, node=next(iter(module.graph)).name),
        "op summary": gx.inspect(module, op="Placeholder"),
        "checkup": gx.check(faulty),
        "problem": gx.check(faulty).problems[0],
        "difference": gx.diff(module, faulty),
    }


def _of_name(name: str, thing: typing.Any, objects: dict[str, object]) -> Facts:
    if not isinstance(thing, type):
        return {name + SIGNATURE: _parameters(thing)}
    facts = {name: _bases(thing)} | _of_members(name, thing, objects.get(name))
    if issubclass(thing, enum.Enum):
        facts[name] += [f"{member.name}={member.value}" for member in thing]
    elif thing in (gx.AttrPlaceholder, gx.FuncRef, gx.Module, gx.Report, gx.TensorType):  # users make only these
        facts[name + SIGNATURE] = _parameters(thing)
    return facts


def _bases(cls: type) -> list[str]:
    public = (base for base in cls.__mro__[1:-1] if base.__module__ == "builtins" or base.__name__ in gx.__all__)
    return [f"base {base.__name__}" for base in public if base is not BaseException]


def _of_members(owner: str, cls: type, instance: object) -> Facts:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("graphxform")]
    ours = [base for base in ours if base is cls or base.__name__ not in gx.__all__]  # those have their own entries
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names = (names | set(getattr(instance, "__dict__", ()))) - set(getattr(cls, "__members__", ()))
    facts: Facts = {}
    for name in sorted(name for name in names if not name.startswith("_") or name in _PROTOCOLS):
        member = inspect.getattr_static(cls, name, None)
        if name in _PROTOCOLS:
            facts[f"{owner}.{name}"] = []
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            facts[f"{owner}.{name}{SIGNATURE}"] = [each for each in _parameters(getattr(cls, name)) if each != "self"]
        else:
            is_fixed = isinstance(member, property) and not member.fset
            is_frozen = issubclass(cls, tuple) or (dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen)
            facts[f"{owner}.{name}"] = [] if is_fixed or is_frozen else ["assignable"]
    return facts


def _parameters(function: typing.Any) -> list[str]:
    listed = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        text = str(parameter.replace(annotation=parameter.empty))
        listed.append(f"{parameter.name}=..." if "=<" in text else text)  # a sentinel, which prints its address
        listed += ["/"] if parameter.kind is parameter.POSITIONAL_ONLY else []
    return listed


def _keys(entry: dict[str, typing.Any], prefix: str = "") -> typing.Iterator[str]:
    """The keys of a JSON object, and of the objects in its lists. Other objects are keyed by what the model holds."""
    for key, value in entry.items():
        yield prefix + key
        for item in value if isinstance(value, list) else ():
            yield from _keys(item, f"{prefix}{key}[].") if isinstance(item, dict) else ()


def _of_commands() -> Facts:
    facts: Facts = {}
    for name, command in {"graphxform": main, **main.commands}.items():
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        facts[f"command {name}"] = [
            f"requires {[each.name for each in command.params if each.required]}",
            *(f"argument {index} is {each.name}" for index, each in enumerate(arguments, 1)),
            *(f"{each.name} repeats" for each in arguments if each.nargs < 0),
        ]
        for flag in (each for each in command.params if each not in arguments):
            default = flag.to_info_dict()["default"]
            described = ["switch" if flag.is_flag else "takes a value", *(["repeats"] if flag.multiple else [])]
            described += [f"takes {choice}" for choice in getattr(flag.type, "choices", ())]
            described += ["integer"] if flag.type.name.startswith("integer") else []
            described += [f"default {default}"] if default else []
            facts |= {f"flag {name} {spelling}": described for spelling in (*flag.opts, *flag.secondary_opts)}
    return facts


def _of_passes() -> Facts:
    package = "graphxform.pipeline" if find_spec("graphxform.pipeline") else "graphxform.passes"  # as in 0.1.0
    registry = import_module(f"{package}.registry")
    facts = {
        f"preset {name}": list(dict.fromkeys(step.partition("(")[0] for step in steps.split()))
        for name, steps in registry.PRESETS.items()
    }
    facts |= {f"alias {old}": [new] for old, new in import_module(f"{package}.old_names").ALIASES.items()}
    for name in sorted(registry.BUILT_IN):
        info = registry.find_pass(name).info
        required = [key for key, option in info.options.items() if option.default is dataclasses.MISSING]
        facts[f"pass {name}"] = ["lossy" if info.lossy else "exact", f"requires {required}"]
        for key, option in info.options.items():
            default = [] if key in required else [f"default {option.default!r}"]
            facts[f"option {name} {key}"] = [*_accepted(option.annotation), *default]
    return facts


def _accepted(annotation: typing.Any) -> list[str]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return [f"takes {choice}" for choice in parts]
    if origin is tuple:
        return ["list", *_accepted(parts[0])]
    return [fact for part in parts for fact in _accepted(part)] if origin else [annotation.__name__]
