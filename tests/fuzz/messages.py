"""Small edits to any protobuf message that leave it parseable."""

import math

from passes.ir.opdefs import find_op

_INTEGERS = [-(2**31), -2, -1, 0, 0, 1, 1, 2, 3, 4, 7, 255, 2**16, 2**31 - 1, 2**40, 2**62]
_FLOATS = [0.0, -0.0, 1.0, -1.0, 1e38, math.inf, math.nan]
_OP_NAMES = """
    AddN AddV2 BiasAdd Case Cast ConcatV2 Const Conv2D Enter Exit Fill FusedBatchNormV3 Identity
    IdentityN If MatMul Mean Merge Mul NextIteration NoOp Pack Pad PartitionedCall Placeholder Range
    ReadVariableOp Reshape Shape Split StridedSlice Switch Tile Transpose Unknown VarHandleOp VariableV2
    While _Arg _Retval
"""
_OPS = _OP_NAMES.split()


def mutate(message, random):
    """Edit one to three fields, each as likely as another of its kind."""
    for _ in range(random.choice([1, 1, 2, 3])):
        places = _places(message)
        if not places:
            return
        kind = random.choice(random.choice([list(places), random.choices(list(places), _weights(places))]))
        owner = random.choice(places[kind])
        _edit(owner, kind, places[kind], random)


def _weights(places):
    return [len(owners) for owners in places.values()]


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _is_list(value):
    return hasattr(value, "extend")


def _places(root):
    """For each field, the messages that have it. Scalars count although they are unset."""
    places, pending = {}, [root]
    for message in pending:
        present = dict(message.ListFields())
        if len(message.DESCRIPTOR.fields) <= 8:
            present |= {f: None for f in message.DESCRIPTOR.fields if f not in present and not f.message_type}
        for field, value in present.items():
            places.setdefault(field, []).append(message)
            if field.message_type is not None and field.name != "stripped_op_list":
                items = [value[key] for key in sorted(value)] if _is_map(field) else value
                items = items if _is_list(items) else [items]
                pending += [item for item in items if hasattr(item, "ListFields")]
    return places


def _edit(owner, field, peers, random):
    value, theirs = (getattr(each, field.name) for each in (owner, random.choice(peers)))
    if random.random() < 0.15:
        owner.ClearField(field.name)
    elif _is_map(field):
        key, other = random.choice(sorted(value)), theirs[random.choice(sorted(theirs))]
        if random.random() < 0.5:
            del value[key]
        elif hasattr(other, "ListFields"):
            value[key].ParseFromString(other.SerializeToString())
        else:
            value[key] = other
    elif _is_list(value):
        _edit_list(value, list(theirs), field, random)
    elif field.message_type is not None:
        value.ParseFromString(theirs.SerializeToString())
    elif field.name == "op" and random.random() < 0.7:
        owner.op = _similar_op(owner, random)
    else:
        setattr(owner, field.name, _scalar(field, theirs, random))


def _edit_list(items, theirs, field, random):
    action = random.choice(["drop", "add", "swap", "swap"]) if items else "add"
    position = random.randrange(len(items) or 1)
    other = random.choice(theirs) if theirs else None
    if action == "drop":
        del items[position]
    elif field.message_type is None:
        items[position : position + (action == "swap")] = [_scalar(field, other, random)]
    else:
        (items.add() if action == "add" else items[position]).ParseFromString(other.SerializeToString())


def _similar_op(node, random):
    """Mostly one that takes as many inputs, so that the graph gets past the reader."""
    fitting = [op for op in _OPS if find_op(op) and len(find_op(op).inputs) == len(node.input)]
    return random.choice(fitting if fitting and random.random() < 0.7 else _OPS)


def _scalar(field, other, random):
    if other is not None and random.random() < 0.5:
        return other
    if field.type == field.TYPE_STRING:
        name = other or ""
        return random.choice(["", f"^{name}", f"{name}:1", f"{name}:99999", f"{name}:", f"../{name}", "\0é"])
    if field.type == field.TYPE_BYTES:
        old, position = other or b"", random.randrange(len(other or b"") + 1)
        byte = bytes([random.choice([0, 1, 2, 0x7F, 0xFF, random.randrange(256)])])
        return old[:position] + byte + old[position + random.choice([0, 1, 1, 1, 4]) :]
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return random.choice(_FLOATS)
    if field.type == field.TYPE_BOOL:
        return random.random() < 0.5
    if field.type == field.TYPE_ENUM:
        return random.choice([each.number for each in field.enum_type.values[:40]])
    limit = 2**63 if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64) else 2**31
    low = 0 if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -limit
    return random.choice([number for number in _INTEGERS if low <= number < limit])
