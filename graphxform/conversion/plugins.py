"""Files of a user's own passes, rules, ops and targets."""

import hashlib
import sys
import traceback
import types
from dataclasses import dataclass
from pathlib import Path

from graphxform.errors import PipelineError, printable
from graphxform.gate.inputs import Role, read_input
from graphxform.pipeline.base import Pass
from graphxform.pipeline.registry import register_pass


@dataclass(frozen=True)
class Plugin:
    """A Python file as it was when the command began, so that every worker runs the same code."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: str) -> "Plugin":
        """Read a file, without running it."""
        try:
            return cls(Path(path).absolute(), read_input(Path(path), Role.NAMED))
        except OSError as error:
            raise PipelineError(f"{printable(path)}: cannot read the plugin: {error.strerror}") from None

    @property
    def name(self) -> str:
        """The name of its module, which changes with its content."""
        return f"graphxform_plugin_{hashlib.sha256(self.source).hexdigest()[:16]}"

    def load(self) -> None:
        """Run it, once in each process, and let pipelines name the passes and rules that it defines."""
        if self.name in sys.modules:
            return
        module = sys.modules[self.name] = types.ModuleType(self.name)
        module.__file__ = str(self.path)
        sys.path.append(str(self.path.parent))  # for the modules beside it
        try:
            exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
            _register_members(module)
        except Exception as error:
            del sys.modules[self.name]
            lines = [
                f", line {f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename == module.__file__
            ]
            raise PipelineError(f"{self.path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error


def _register_members(module: types.ModuleType) -> None:
    from graphxform.rewriting.rules import Rule, RulePass

    for name, member in list(vars(module).items()):
        if name.startswith("_") or getattr(member, "__module__", None) != module.__name__:
            continue
        if isinstance(member, Rule):
            body = {"rules": [member], "__doc__": member.info.manual, "__module__": module.__name__}
            member = vars(module)[f"_{name}_pass"] = type(f"_{name}_pass", (RulePass,), body, name=member.info.name)
        if isinstance(member, type) and issubclass(member, Pass):
            register_pass(member)
