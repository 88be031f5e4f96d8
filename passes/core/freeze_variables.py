"""Turn stored variables into constants."""

from passes.formats.saved_model.freezing import freeze
from passes.formats.saved_model.origin import ModelOrigin
from passes.ir import Model
from passes.manager import Context, register_pass


@register_pass("freeze-variables")
def freeze_variables(model: Model, context: Context) -> None:
    """Turn each stored variable that no signature, init op or endpoint can change into a constant.

    Works through calls, branches and loops. What only training needs is dropped; other state stays.
    Results stay the same.

    Example: `MatMul(x, ReadVariableOp(kernel))` becomes `MatMul(x, w)`, with `w` from the checkpoint.
    """
    frozen = freeze(model, model.origin.meta if isinstance(model.origin, ModelOrigin) else None)
    for name in frozen.names:
        context.fired("freeze_variable", name)
    for reason in frozen.kept.values():
        context.declined("freeze_variable", reason)
    for note in frozen.notes:
        context.note(note)
