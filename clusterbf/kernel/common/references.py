"""Named tuples that compiled code passes by reference.

numba passes a tuple of arrays by value, as hundreds of words, which costs more than fitting a small
subtree of models. `refer(record)` has the same attributes as the record, and is one pointer. A
record within it reads as a reference too.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from clusterbf.kernel.common.lanes import intrinsic


class Reference(types.Type):
    """The numba type of a pointer to a named tuple."""

    def __init__(self, record: Any) -> None:
        super().__init__(f"Reference({record.name})")
        self.record = record


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        """Nothing writes to a record, so its fields need not be read again after every store."""
        value.add_attribute("noalias")
        return value


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> Any:  # type: ignore[override]
        field = dict(zip(kind.record.fields, kind.record, strict=True)).get(name)
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(Reference)
def _field(context: Any, builder: Any, kind: Reference, value: Any, name: str) -> Any:
    at = kind.record.fields.index(name)
    address = cgutils.gep_inbounds(builder, value, 0, at)
    return address if isinstance(kind.record[at], types.BaseNamedTuple) else builder.load(address)


@intrinsic
def refer(typing: Any, record: Any) -> Any:
    """The address of a copy of the record, which lasts until the caller returns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return Reference(record)(record), lower
