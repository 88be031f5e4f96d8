"""Which layers lie in which loop or conditional, and the order in which to run them.

TensorRT has no blocks. A layer is inside a loop or a conditional if it depends on one of its iterators,
recurrences or inputs; any other layer runs once, outside, whichever branch is taken.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from passes.testing.network.layers import Definition, Layer, NetworkError, Tensor

_LOOP_KINDS = frozenset({"TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT"})
_CONDITIONAL_KINDS = frozenset({"CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"})
_CONTROLS = frozenset({"TRIP_LIMIT", "CONDITION"})
_ENTRIES = frozenset({"RECURRENCE", "ITERATOR", "CONDITIONAL_INPUT"})
_EXITS = frozenset({"LOOP_OUTPUT", "CONDITIONAL_OUTPUT"})


@dataclass(eq=False, slots=True)
class Region:
    """A loop or a conditional. To what surrounds it, one step with inputs and outputs."""

    name: str
    is_loop: bool
    boundary: list[Layer] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def layers(self, kind: str) -> list[Layer]:
        return [layer for layer in self.boundary if layer.kind == kind]


Step = Layer | Region


@dataclass(slots=True)
class Block:
    """Steps in order, each with the tensors that nothing needs after it."""

    steps: list[tuple[Step, list[Tensor]]]
    results: tuple[Tensor, ...]


def _sources(step: Step) -> list[Tensor]:
    return [tensor for tensor in step.inputs if tensor is not None]


def _closure(roots: Iterable[Layer], neighbours: Callable[[Layer], Iterable[Layer]]) -> list[Layer]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for layer in found:
        for neighbour in neighbours(layer):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


class Schedule:
    """The layers that an output or an assertion needs, grouped into nested regions."""

    def __init__(self, definition: Definition) -> None:
        self._region_at = _regions_by_boundary(definition.layers)
        self._blocks: dict[tuple[Region | None, tuple[Tensor, ...]], Block] = {}
        self._assertions = [layer for layer in definition.layers if layer.kind == "ASSERTION"]
        roots = [tensor.producer for tensor in definition.outputs if tensor.producer]
        live = _closure(roots + self._assertions, self._needs)

        self._users: dict[Tensor, list[Layer]] = defaultdict(list)
        for layer in live:
            for tensor in _sources(layer):
                self._users[tensor].append(layer)
        regions = list(dict.fromkeys(self._region_at.values()))
        is_live = set(live).__contains__
        for region in regions:
            region.boundary = list(filter(is_live, region.boundary))

        # The innermost region around each step; steps at the top level are absent.
        self._owner: dict[Step, Region] = {}
        members = {region: self._members(region) for region in regions}
        for region in sorted(regions, key=lambda region: -len(members[region])):
            self._enclose(region, members[region])

    def _needs(self, layer: Layer) -> list[Layer]:
        needed = [tensor.producer for tensor in _sources(layer) if tensor.producer]
        if layer in self._region_at:
            needed += [other for other in self._region_at[layer].boundary if other.kind in _CONTROLS]
        return needed

    def _members(self, region: Region) -> list[Layer]:
        def dependents(layer: Layer) -> list[Layer]:
            other = self._region_at.get(layer)
            if other is region and layer.kind in _EXITS:
                return []
            users = [user for tensor in layer.outputs for user in self._users[tensor]]
            # A region that depends on this one at all lies wholly within it.
            return users if other is None or other is region else users + other.boundary

        return _closure(region.boundary, dependents)

    def _enclose(self, region: Region, members: list[Layer]) -> None:
        inside = set(members)
        read = (tensor for layer in members for tensor in _sources(layer))
        region.inputs = list(dict.fromkeys(tensor for tensor in read if tensor.producer not in inside))
        region.outputs = [layer.outputs[0] for layer in region.boundary if layer.kind in _EXITS]
        for layer in members:
            other = self._region_at.get(layer)
            if other is not region:
                self._owner[other or layer] = region

    def block(self, region: Region | None, results: Iterable[Tensor]) -> Block:
        """The steps directly within a region (None: the top level) that these tensors need.

        The region's own assertions are among them.
        """
        key = region, tuple(results)
        if key not in self._blocks:
            self._blocks[key] = _with_last_uses(self._order(*key), key[1])
        return self._blocks[key]

    def _steps_making(self, tensors: Iterable[Tensor], region: Region | None) -> list[Step]:
        steps: list[Step] = []
        for tensor in tensors:
            layer = tensor.producer
            if layer is None:
                continue
            step = self._region_at.get(layer) or layer
            if self._owner.get(step) is region and layer.kind not in _ENTRIES:
                steps.append(step)
            elif region is None or (step is not region and tensor not in region.inputs):
                raise layer.error("its value leaves a loop or conditional without an output layer")
        return steps

    def _order(self, region: Region | None, results: tuple[Tensor, ...]) -> list[Step]:
        roots: list[Step] = [layer for layer in self._assertions if self._owner.get(layer) is region]
        roots += self._steps_making(results, region)
        order: dict[Step, None] = {}
        opened: set[Step] = set()
        stack = [(step, False) for step in reversed(roots)]
        while stack:
            step, is_ready = stack.pop()
            if is_ready:
                order[step] = None
            elif step not in order:
                if step in opened:
                    raise NetworkError(f"{step.name!r} depends on itself with no recurrence between")
                opened.add(step)
                stack.append((step, True))
                stack += [(source, False) for source in reversed(self._steps_making(_sources(step), region))]
        return list(order)


def _regions_by_boundary(layers: list[Layer]) -> dict[Layer, Region]:
    regions: dict[Any, Region] = {}
    region_at = {}
    for layer in layers:
        is_loop = layer.kind in _LOOP_KINDS
        if is_loop or layer.kind in _CONDITIONAL_KINDS:
            native = layer.native.loop if is_loop else layer.native.conditional
            region_at[layer] = regions.setdefault(native, Region(native.name, is_loop))
            region_at[layer].boundary.append(layer)
    return region_at


def _with_last_uses(order: list[Step], results: tuple[Tensor, ...]) -> Block:
    needed = set(results)
    steps = []
    for step in reversed(order):
        touched = {*_sources(step), *step.outputs}
        steps.append((step, list(touched - needed)))
        needed |= touched
    return Block(steps[::-1], results)
