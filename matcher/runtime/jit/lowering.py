"""Translate numba's IR into less LLVM IR than numba does, which shortens both compilation and the machine code.

Kernels have no reference counts and no negative indices, so `array[index]` becomes one address computation and a load.
"""

from collections import Counter
from typing import Any

from llvmlite.ir import FunctionType, InsertValue, IRBuilder, VoidType
from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import register_pass
from numba.core.extending import intrinsic
from numba.core.lowering import Lower
from numba.core.typed_passes import BaseNativeLowering

_MAX_INLINED_BLOCK_COUNT = 30  # a larger helper takes long to optimize again, and its call costs relatively little
_PREFETCH_OPTIONS = (0, 3, 1)  # of llvm.prefetch: for reading, into every cache level, as data


class _FoldingBuilder(IRBuilder):
    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        """Reuse a value that was inserted into `aggregate`. A helper call extracts every field of its arrays."""
        indices = [index] if isinstance(index, int) else list(index)
        source = aggregate
        while isinstance(source, InsertValue) and len(source.indices) == len(indices):
            if list(source.indices) == indices:
                return source.value
            source = source.aggregate
        return super().extract_value(aggregate, index, name)


class _KernelLower(Lower):
    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        self.builder = _FoldingBuilder(self.entry_block)

    def post_lower(self) -> None:
        super().post_lower()
        # LLVM would inline any function with one caller, and optimize it again at each level above it.
        if len(self.function.blocks) > _MAX_INLINED_BLOCK_COUNT:
            self.function.attributes.add("noinline")

    def _find_singly_assigned_variable(self) -> None:
        """Keep a variable out of the stack frame if its only assignment is in the entry block, as an argument's is."""
        super()._find_singly_assigned_variable()
        assignment_counts = Counter(
            assignment.target.name for block in self.blocks.values() for assignment in block.find_insts(ir.Assign)
        )
        entry_names = (assignment.target.name for assignment in self.blocks[self.firstblk].find_insts(ir.Assign))
        self._singly_assigned_vars.update(name for name in entry_names if assignment_counts[name] == 1)

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        pointer = self._get_element_pointer(array, index)
        if pointer is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        array_type = self.typeof(array.name)
        value = self.context.unpack_value(self.builder, array_type.dtype, pointer, None if array_type.aligned else 1)
        return self.context.cast(self.builder, value, array_type.dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        pointer = self._get_element_pointer(array, index)
        if pointer is None:
            super().lower_setitem(array, index, value, signature)
            return
        array_type = self.typeof(array.name)
        element = self._cast_var(value, array_type.dtype)
        self.context.pack_value(self.builder, array_type.dtype, element, pointer, None if array_type.aligned else 1)

    def _get_element_pointer(self, array: Any, index: Any) -> Any:
        """Return the address of `array[index]`, or None unless that is one element of a C-contiguous array."""
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        index_types = list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]
        if not (
            isinstance(array_type, types.Array)
            and (array_type.layout, array_type.ndim) == ("C", len(index_types))
            and all(isinstance(item_type, types.Integer) for item_type in index_types)
        ):
            return None
        builder = self.builder
        model = self.context.data_model_manager[array_type]
        array_value, index_value = self.loadvar(array.name), self.loadvar(index.name)
        indices = cgutils.unpack_tuple(builder, index_value) if array_type.ndim > 1 else [index_value]
        offset = None
        for axis, (axis_index, item_type) in enumerate(zip(indices, index_types, strict=True)):
            axis_index = self.context.cast(builder, axis_index, item_type, types.intp)
            if axis or self.context.enable_boundscheck:
                size = builder.extract_value(array_value, [model.get_field_position("shape"), axis])
            if self.context.enable_boundscheck:
                cgutils.do_boundscheck(self.context, builder, axis_index, size, axis)
            offset = builder.add(builder.mul(offset, size), axis_index) if axis else axis_index
        return builder.gep(model.get(builder, array_value, "data"), [offset], inbounds=True)


@register_pass(mutates_CFG=True, analysis_only=False)
class KernelLowering(BaseNativeLowering):
    _name = "matcher_kernel_lowering"
    lowering_class = _KernelLower


@intrinsic
def prefetch_element(_typing_context: Any, array_type: Any, index_type: Any) -> Any:
    """Start to load `array[index]` into the CPU cache. Any index is safe."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        data = context.data_model_manager[array_type].get(builder, arguments[0], "data")
        pointer = builder.gep(data, [context.cast(builder, arguments[1], index_type, types.intp)])
        function_type = FunctionType(VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * len(_PREFETCH_OPTIONS)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, _PREFETCH_OPTIONS)])

    return types.void(array_type, index_type), generate_code
