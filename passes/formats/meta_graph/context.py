"""A MetaGraph without its graph, and the nodes that it keeps alive."""

import copy
from collections.abc import Collection
from typing import Self

from google.protobuf.message import DecodeError

from passes.formats.checkpoint import Checkpoint
from passes.formats.graphdef.reader import without
from passes.formats.meta_graph import collections
from passes.formats.meta_graph.collections import node_name
from passes.formats.meta_graph.input_shapes import remove_shape_checks
from passes.formats.meta_graph.objects import ObjectGraph
from passes.formats.meta_graph.saver import Saved, read_saver, stored_values
from passes.formats.meta_graph.signatures import INIT_KEY, read_signatures
from passes.ir import GraphpassError, Model
from passes.ir.library import drop_functions
from passes.ir.schema import Proto


class MetaGraph:
    """Reading it fills in the model's signatures, endpoints, variables and interface.

    The saver stays in the graph until `release` takes it out; the writer then builds a new one.
    """

    # None if the restore op is not understood; the saver is then kept as it is.
    saved: Saved | None = None

    def __init__(self, proto: Proto, model: Model, checkpoint: Checkpoint | None, has_objects: bool) -> None:
        graph = model.graph
        self.proto = without(proto, ("graph_def", "object_graph_def"))
        self.original_signatures = {key: copy.deepcopy(each) for key, each in proto.signature_def.items()}
        self.checkpoint = checkpoint
        self.assets = self._read_assets()
        # Files under assets/ that a pass has made needless.
        self.dropped_assets = frozenset[str]()
        self.variable_parts = collections.variable_parts(self.proto, graph)
        self.listed_variables = frozenset(self.variable_parts)
        self.saver_nodes: list[str] = []
        self._read_saver(model)
        self.objects: ObjectGraph | None = None
        if has_objects and proto.object_graph_def.nodes:
            self.objects = ObjectGraph(copy.deepcopy(proto.object_graph_def), model, self.saved, checkpoint)
            model.endpoints = self.objects.endpoints()
            remove_shape_checks(model)
        model.signatures, run = read_signatures(self.proto, graph)
        self.signatures = copy.deepcopy(model.signatures)
        # Ops without results that a signature or the caller asks for.
        self.run_targets = [name for name in run if name not in self.init_ops]
        # Nodes that stay pinned even if every variable is frozen.
        self.essential = [*run, *collections.named_nodes(self.proto, graph)]
        self.essential += self.saved.tables if self.saved else self.saver_nodes
        for name in self.saved.variables if self.saved else ():
            self.variable_parts.setdefault(name, [name])

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), proto=copy.deepcopy(self.proto), objects=copy.copy(self.objects))
        twin.saved, twin.variable_parts = copy.deepcopy(self.saved), dict(self.variable_parts)
        return twin

    @property
    def init_ops(self) -> list[str]:
        """The nodes that a loader runs once it has restored the variables."""
        proto = self.proto
        names = []
        if INIT_KEY in proto.signature_def:
            names += [info.name for info in proto.signature_def[INIT_KEY].outputs.values()]
        for key in (*collections.INIT_OPS, "table_initializer"):
            names += proto.collection_def[key].node_list.value if key in proto.collection_def else []
        return list(dict.fromkeys(map(node_name, names)))

    @property
    def trainable_variables(self) -> set[str]:
        if self.objects is not None:
            return self.objects.trainable_variables
        return collections.trainable_variables(self.proto)

    def pin(self, model: Model) -> None:
        """Give the main graph the interface that the signatures and the loaders need."""
        signatures = model.signatures.values()
        # A loader feeds these, so their default values must not be folded into anything.
        fed = [*self.assets, *([self.proto.saver_def.filename_tensor_name] if self.saver_nodes else [])]
        model.graph.set_interface(
            [*(name for signature in signatures for name in signature.inputs.values()), *fed],
            [name for signature in signatures for name in signature.outputs.values()],
            [*self.essential, *self.saver_nodes, *self.optional_targets()],
        )

    def keep_signature(self, model: Model, key: str) -> None:
        """Drop the other signatures."""
        for other in [each for each in model.signatures if each != key]:
            del model.signatures[other], self.proto.signature_def[other]
        run = read_signatures(self.proto, model.graph)[1]
        self.essential = [name for name in self.essential if name in run or name not in self.run_targets]
        self.run_targets = [name for name in self.run_targets if name in run]
        if self.objects is not None:
            self.objects.drop_signatures(key.__eq__)
            self.refresh_endpoints(model)
        self.pin(model)

    def adopt_interface(self, model: Model) -> None:
        """Replace the signatures by the inputs and outputs that the caller has chosen."""
        asked, self.run_targets = set(self.run_targets), list(model.graph.targets)
        self.essential = [name for name in self.essential if name not in asked] + self.run_targets
        self.pin(model)
        self.drop_objects(model)

    def optional_targets(self) -> list[str]:
        """The nodes that are pinned only for a variable or a captured constant."""
        names = [name for parts in self.variable_parts.values() for name in parts]
        essential = set(self.essential)
        return [
            name for name in names + (self.objects.constants if self.objects else []) if name not in essential
        ]

    def release(self, model: Model) -> None:
        """Unpin the saver if a new one can be built, and drop custom gradients, which edits invalidate."""
        if self.objects is not None:
            gradients = [each.gradient_func for each in model.header.library.registered_gradients]
            del model.header.library.registered_gradients[:]
            drop_functions(model, model.reachable_functions(gradients))
        if self.saved is not None and self.saver_nodes:
            released, self.saver_nodes = set(self.saver_nodes).difference(self.essential), []
            self.unpin(model, released)

    def unpin(self, model: Model, names: Collection[str]) -> None:
        graph = model.graph
        graph.set_interface(
            [name for name in graph.inputs if node_name(name) not in names],
            graph.outputs,
            [name for name in graph.targets if name not in names],
        )

    def forget(self, model: Model, names: Collection[str]) -> None:
        """Remove these variables and captured constants from the saver and the object graph."""
        for name in names:
            self.variable_parts.pop(name, None)
            if self.saved is not None:
                self.saved.variables.pop(name, None)
        if self.objects is not None:
            self.objects.sync(model, names)

    def refresh_endpoints(self, model: Model) -> None:
        """Drop the endpoints, and their functions, that no object refers to any longer."""
        left = self.objects.endpoints() if self.objects else {}
        lost = [name for name in model.endpoints if name not in left]
        for name in lost:
            del model.endpoints[name]
        drop_functions(model, model.reachable_functions(lost))

    def drop_objects(self, model: Model) -> None:
        """Leave a model that TensorFlow loads by its signatures alone."""
        if self.objects is not None:
            self.release(model)
            self.objects = None
            self.refresh_endpoints(model)

    def _read_assets(self) -> dict[str, str]:
        """The file that a loader feeds to each tensor."""
        assets = list(self.proto.asset_file_def)
        if not assets and collections.ASSETS in self.proto.collection_def:
            packed = self.proto.collection_def[collections.ASSETS].any_list.value
            try:
                assets = [collections.AssetFileDef.FromString(each.value) for each in packed]
            except DecodeError:
                raise GraphpassError("the list of assets is damaged") from None
        return {asset.tensor_info.name: asset.filename for asset in assets}

    def _read_saver(self, model: Model) -> None:
        graph, saver = model.graph, self.proto.saver_def
        if not saver.restore_op_name:
            # Python's loader makes up a saver for the variables that the collections list.
            self.saved = None if self.variable_parts and self.checkpoint else Saved()
            return
        names = (saver.restore_op_name, saver.save_tensor_name, saver.filename_tensor_name)
        try:
            self.saver_nodes = [graph.node(node_name(name)).name for name in names if name]
        except GraphpassError as error:
            raise GraphpassError(f"the saver is damaged: {error}") from None
        self.saved = read_saver(graph.node(self.saver_nodes[0]))
        if self.saved is not None and self.checkpoint is not None:
            model.variables = stored_values(self.saved, self.checkpoint)
