"""Where the plans and kernels of one node come from: the model, the cache folder, or a build."""

import dataclasses
import functools
import json
import warnings
from typing import Any

from bindings import cuda, tensorrt
from passes.ir import GraphpassError
from passes.trt.engines.node import EngineNode, Plan
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.runtime import PlanError
from passes.trt.runtime.profiles import is_static
from passes.trt.segmentation.digest import segment_digest
from passes.trt.serving import background, builder, disk, keys
from passes.trt.serving.backend import Executable, OnGpu, staged_for
from passes.trt.serving.services import Services

# What must be spare for the builder process to compile on the GPU, with a CUDA context of its own.
_BUILDER_DEVICE_BYTES = 2 << 30


@dataclasses.dataclass(eq=False)
class Loaded:
    """An engine for one profile."""

    executable: Executable
    profile: Profile
    settings: EngineSettings
    kernels_name: str
    kernels_bytes: int
    # A plan that was built here, until `keep` has stored it.
    new_plan: Any = None
    last_used: int = 0
    # Whether a later process on this kind of GPU may load it from the cache folder with no check.
    is_restorable: bool = False
    # Whether a build for its shapes alone would be faster: its plan serves others too, or could be staged.
    is_interim: bool = False
    # Whether it was found to differ from the native function while it served.
    is_wrong: bool = False

    @functools.cached_property
    def is_specialized(self) -> bool:
        return is_static(self.profile) and not self.is_interim

    @functools.cached_property
    def specialized_on_gpu(self) -> OnGpu | None:
        return self.executable if self.is_specialized and isinstance(self.executable, OnGpu) else None


class PlanStore:
    """Every method may take seconds. Safe from many threads."""

    def __init__(self, node: EngineNode, services: Services) -> None:
        self._node = node
        self._services = services
        self.settings = node.settings
        self.shipped = {plan.profile: plan for plan in node.plans}

    def find(self, profile: Profile, settings: EngineSettings, *, may_share: bool = True) -> Loaded | str:
        """An engine that needs no build; else what was wrong with the plan, or "" if there was none."""
        defect, cache = "", self._services.disk
        shipped = self.shipped.get(profile) if settings == self._node.settings else None
        if shipped is not None and (may_share or not shipped.is_shared):
            try:
                self._check_target()
                loaded = self._open(read_plan(shipped), profile, settings)
                loaded.is_interim |= shipped.is_shared
                return loaded
            except PlanError as error:
                defect = str(error)
        if cache is not None and (stored := cache.get(self._plan_name(profile, settings))) is not None:
            try:
                loaded = self._open(stored, profile, settings)
                self._services.monitor.count("disk_hits")
                return loaded
            except PlanError as error:
                defect = str(error)
        return defect

    def find_or_build(
        self, profile: Profile, settings: EngineSettings, *, is_serving: bool, may_share: bool = True
    ) -> Loaded:
        """`is_serving` says that other calls may be running, which the build must not hold up."""
        if not isinstance(found := self.find(profile, settings, may_share=may_share), str):
            return found
        built = self._build(profile, settings, is_serving)
        if background.exiting.is_set() and is_serving:
            raise background.Cancelled
        loaded = self._open(built.plan, profile, settings, built.kernels)
        loaded.new_plan = built.plan
        if found:
            self._services.monitor.count("rebuilds")
            warnings.warn(
                f"node {self._node.node.name!r}: rebuilt its engine: {found}", RuntimeWarning, stacklevel=2
            )
        return loaded

    def _build(self, profile: Profile, settings: EngineSettings, is_serving: bool) -> builder.Built:
        services, device = self._services, self._device
        request = self._node.function, self._targeted(settings), profile
        if not getattr(services.backend, "needs_plans", True):
            return builder.Built(b"")
        # TensorRT builds for the current GPU, and a new process starts on the first.
        if device is not None and device.ordinal and tensorrt.plans_are_gpu_specific():
            with device:
                return builder.build_here(*request)
        if not (is_serving and services.builds_apart):
            return builder.build_here(*request)
        has_room = services.memory.has_room(_BUILDER_DEVICE_BYTES)
        return builder.build_apart(*request, services.device if has_room else None)

    def staged(self, settings: EngineSettings, profile: Profile) -> EngineSettings:
        return staged_for(self._services.backend, settings, profile)

    def keep(self, loaded: Loaded) -> None:
        """Puts whatever is new in the cache folder."""
        plan, loaded.new_plan = loaded.new_plan, None
        if (cache := self._services.disk) is None:
            return
        if plan is not None:
            cache.put(self._plan_name(loaded.profile, loaded.settings), plan)
        if len(kernels := loaded.executable.compiled_kernels() or b"") > loaded.kernels_bytes:
            cache.put(loaded.kernels_name, kernels)

    def remembered(self, tier: str) -> list[Profile]:
        """The profiles of a tier, beyond the model's own, that the last process to change it had loaded."""
        cache = self._services.disk
        if cache is None or (stored := cache.get(self._profiles_name(tier))) is None:
            return []
        return [
            tuple((tuple(low), tuple(usual), tuple(high)) for low, usual, high in profile)
            for profile in json.loads(stored)
        ]

    def remember(self, tier: str, profiles: list[Profile]) -> None:
        if (cache := self._services.disk) is not None:
            cache.put(self._profiles_name(tier), json.dumps(profiles).encode())

    @property
    def _device(self) -> cuda.Device | None:
        """None in the interpreter."""
        return getattr(self._services.backend, "device", None)

    def _targeted(self, settings: EngineSettings) -> EngineSettings:
        device = self._device
        return (
            settings if device is None else dataclasses.replace(settings, target=tensorrt.target_of(device))
        )

    def _check_target(self) -> None:
        built = self._node.settings.target
        # The first release did not record the GPU of a plan of the full TensorRT.
        if (device := self._device) is None or (not built and tensorrt.plans_are_gpu_specific()):
            return
        if built != tensorrt.target_of(device):
            raise PlanError(f"its plan is for {built or 'Ampere and later'}, and this is {device.name}")

    def _open(
        self, plan: Any, profile: Profile, settings: EngineSettings, new_kernels: bytes | None = None
    ) -> Loaded:
        backend, cache = self._services.backend, self._services.disk
        name = keys.kernels_name(plan, backend.identity)
        kernels = (None if cache is None else cache.get(name)) or self._carried_kernels(name)
        executable = backend.load(
            plan, new_kernels or kernels, dataclasses.replace(self._node, settings=settings), profile
        )
        is_interim = settings != self.staged(settings, profile)
        return Loaded(executable, profile, settings, name, len(kernels or b""), is_interim=is_interim)

    def _carried_kernels(self, name: str) -> bytes | None:
        read = self._node.function.model.attachments.get(name)
        try:
            return None if read is None else disk.unpacked(read())
        except GraphpassError:  # They only save time.
            return None

    @functools.cached_property
    def _digest(self) -> str:
        with background.sharing_the_gil():
            return segment_digest(self._node.function)

    def _plan_name(self, profile: Profile, settings: EngineSettings) -> str:
        return keys.plan_name(
            self._digest, self._targeted(settings), profile, self._services.backend.identity
        )

    def _profiles_name(self, tier: str) -> str:
        return keys.profiles_name(tier, self._digest, self._node.settings, self._services.backend.identity)


def read_plan(plan: Plan) -> Any:
    if plan.tensorrt != tensorrt.version():
        raise PlanError(f"its plan is for {plan.tensorrt}, and this is {tensorrt.version()}")
    try:
        return plan.read()
    except (GraphpassError, OSError) as error:
        raise PlanError(str(error)) from error
