"""A SavedModel under test, and its checks."""

import re
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import tensorflow as tf

import graphxform as gx
from benchmarks.corpus import oracle
from benchmarks.corpus.finding import Entry, read_saved_model
from benchmarks.corpus.guard import Crashed, Guard
from benchmarks.corpus.structure import Index, require_same_interface, same_message
from benchmarks.corpus.verdicts import Verdict, require

INITIALIZER = "initialize_state"
STATE = re.compile(r"Table|Assign|Apply|Resource.*Scatter|^Scatter(?!Nd$)|CountUpTo|ReadFile|Queue|Iterator")


class Call(NamedTuple):
    """One signature under one loader. The signature "" stands for loading alone."""

    loader: str
    tags: tuple[str, ...]
    signature: str

    def __str__(self) -> str:
        return f"{self.signature or 'the model'} under {self.loader}"


def _load_in_session(folder: Path, tags: tuple[str, ...], stack: ExitStack):
    session = stack.enter_context(oracle.session(tf.Graph()))
    signatures = oracle.v1.saved_model.load(session, list(tags), str(folder)).signature_def

    def call(name: str, feeds: dict) -> dict:
        fetches = {key: info.name for key, info in signatures[name].outputs.items()}
        inputs = signatures[name].inputs  # a map has no fixed order, and two keys may name one tensor
        return session.run(fetches, {inputs[key].name: feeds[key] for key in sorted(inputs)})

    return call


def _load_as_object(folder: Path, tags: tuple[str, ...], stack: ExitStack):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    stack.callback(tf.config.optimizer.set_experimental_options, {"disable_meta_optimizer": False})
    model = tf.saved_model.load(str(folder), list(tags))

    def call(name: str, feeds: dict) -> dict:
        results = model.signatures[name](**{key: tf.constant(value) for key, value in feeds.items()})
        return {key: value.numpy() for key, value in results.items()}

    return call


LOADERS = {"the session loader": _load_in_session, "tf.saved_model.load": _load_as_object}


class SavedModel:
    def __init__(self, entry: Entry, guard: Guard) -> None:
        self.path, self.case, self.guard = entry.path, entry.case, guard
        self.message = read_saved_model(entry.path)
        self.metas = {tuple(meta.meta_info_def.tags): meta for meta in self.message.meta_graphs}

    def feeds(self, call: Call) -> dict:
        inputs = self.metas[call.tags].signature_def[call.signature].inputs
        specs = {key: (tf.as_dtype(x.dtype).base_dtype, tf.TensorShape(x.tensor_shape)) for key, x in inputs.items()}
        given = oracle.given_feeds(self.case)
        return {key: given.get(key, oracle.seeded_feed(key, *spec)) for key, spec in specs.items()}

    def run(self, folder: Path, calls: list[Call]) -> dict:
        """The results or error of each call, with the model loaded once by each loader."""
        results = {}
        for loader, tags in dict.fromkeys(call[:2] for call in calls):
            with ExitStack() as stack:
                serve = oracle.attempt(LOADERS[loader], folder, tags, stack)
                for call in (call for call in calls if call[:2] == (loader, tags)):
                    if oracle.failed(serve) or not call.signature:
                        results[call] = serve if oracle.failed(serve) else {}
                    else:
                        results[call] = oracle.attempt(serve, call.signature, self.feeds(call))
        return results

    @cached_property
    def expected(self) -> dict:
        """The results that the original gives twice alike."""
        calls = []
        for tags, meta in self.metas.items():
            index = Index(meta.graph_def)
            fit = [name for name, outputs in _outputs(meta).items() if all(map(index.is_fit_to_run, outputs))]
            calls += [Call(loader, tags, name) for loader in LOADERS for name in ("", *fit)]
        with suppress(Crashed):
            return self.guard("running the original", oracle.repeatable, partial(self.run, self.path), calls)
        return {}


def _outputs(meta) -> dict[str, list[str]]:
    """The dense outputs of each signature, leaving out those that only name an init or train op."""
    signatures = sorted(name for name in meta.signature_def if not name.startswith("__saved_model"))
    return {name: [x.name for x in meta.signature_def[name].outputs.values() if x.name] for name in signatures}


def survives(pipeline: str, tolerance: float, model: SavedModel) -> Verdict:
    with TemporaryDirectory() as scratch:
        target = Path(scratch, "model")
        [outcome] = gx.convert(model.path, target, pipeline)
        require(outcome.status == "converted", f"not converted: {outcome.error}")
        after = read_saved_model(target)
        require(pipeline != "none" or same_message(after, model.message), "the message changed")
        for old, new in zip(model.message.meta_graphs, after.meta_graphs, strict=True):
            require(old.signature_def == new.signature_def, "the signatures changed")
            for name, outputs in _outputs(old).items():
                fed = [x.name for x in old.signature_def[name].inputs.values()]
                require_same_interface(old.graph_def, new.graph_def, outputs, fed)
        oracle.require_same_results(model.run(target, list(model.expected)), model.expected, tolerance)
    return Verdict(any(model.expected.values()))


def freeze(model: SavedModel) -> Verdict | None:
    signatures = {call[1:]: call for call, results in model.expected.items() if results}
    stateless = [call for call in signatures.values() if _is_stateless(model.metas[call.tags], call.signature)]
    for call in stateless:
        _freeze_and_pack(model, call)
    return Verdict(ran=True) if stateless else None


def _is_stateless(meta, signature: str) -> bool:
    index = Index(meta.graph_def)
    return not any(STATE.search(node.op) for output in _outputs(meta)[signature] for node in index.executed(output))


def _freeze_and_pack(model: SavedModel, call: Call) -> None:
    wanted, feeds = model.expected[call], model.feeds(call)
    frozen = gx.freeze(gx.load(model.path, tags=call.tags), signature=call.signature)
    inputs, outputs = _by_key(feeds, frozen.inputs), _by_key(wanted, frozen.outputs)
    first = [INITIALIZER] if INITIALIZER in frozen.graph else []  # if the model's own overrides its checkpoint
    got = oracle.run(gx.to_graph_def(frozen), {inputs[key]: feeds[key] for key in feeds}, [*first, *outputs.values()])
    text = oracle.difference({key: got[name] for key, name in outputs.items()}, wanted, oracle.CLOSE)
    require(not text, f"{call.signature}, frozen: {text}")
    with TemporaryDirectory() as scratch:
        target = Path(scratch, "model")
        gx.save(gx.pack(frozen, tags=call.tags, signature=call.signature, inputs=inputs, outputs=outputs), target)
        calls = [call._replace(loader=loader) for loader in LOADERS]
        for served, got in model.run(target, calls).items():
            text = oracle.difference(got, wanted, oracle.CLOSE)
            require(not text, f"{served}, frozen and packed: {text}")


def _by_key(keys, names: list[str]) -> dict[str, str]:
    """A frozen tensor is named after its key. Where it cannot be, its place among the sorted keys tells."""
    require(len(keys) == len(names), f"freezing turns {sorted(keys)} into {names}")
    return {key: f"{key}:0" if f"{key}:0" in names else name for key, name in zip(sorted(keys), names, strict=True)}
