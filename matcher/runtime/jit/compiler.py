"""A numba pipeline that compiles a kernel and its helpers as one unit.

By default numba optimizes each helper and generates its machine code, and repeats both for every caller above it. Here
a helper stays unoptimized LLVM IR, which is linked into each kernel that calls it and optimized there once.
"""

import copy
import functools
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.datamodel import register_default
from numba.core.datamodel.models import OpaqueModel
from numba.core.typed_passes import NativeLowering

from matcher.runtime.jit.lowering import KernelLowering

# These passes implement features that kernels do not use: closures, `with`, `raise`, array expressions, literal
# containers and reference counts.
_UNUSED_PASSES = frozenset(
    {
        *("FindLiterallyCalls", "InlineClosureLikes", "InlineInlinables", "IRLegalization", "LiteralUnroll"),
        *("LiteralPropagationSubPipelinePass", "MakeFunctionToJitFunction", "NopythonRewrites"),
        *("RewriteDynamicRaises", "WithLifting"),
    }
)


class _UnoptimizedLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_UnoptimizedLibrary):
    """LLVM IR that is only linked into kernels."""

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_UnoptimizedLibrary):
    def finalize(self) -> None:
        libraries = self._linking_libraries
        for library in libraries:  # grows by the callees of each helper
            if isinstance(library, _HelperLibrary):
                libraries += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries]
        super().finalize()

    def _optimize_final_module(self) -> None:
        # Internal linkage lets LLVM drop the array fields that a helper receives and does not read.
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and not function.is_declaration:
                function.linkage = llvm.Linkage.internal
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_unrolling = False  # most loops run over a few tokens or letters
        options.loop_vectorization = options.loop_interleaving = True
        pass_builder = llvm.create_pass_builder(self._codegen._tm, options)
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _MemoizedFunction(types.Function):
    """An operator or built-in whose signature is resolved once for given argument types, not at every use."""

    def __init__(self, templates: Any) -> None:
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        key = tuple(arguments), tuple(dict(keywords).items())
        if key not in self._signatures:
            self._signatures[key] = super().get_call_type(context, arguments, keywords)
        return self._signatures[key]


register_default(_MemoizedFunction)(OpaqueModel)
_memoize_function = functools.cache(lambda function_type: _MemoizedFunction(function_type.templates))


@functools.cache
def _memoize_signatures(typing_context: Any) -> Any:
    """Return a copy of `typing_context`, so that other numba code in the process is unaffected."""

    def lookup_global(value: Any) -> Any:
        numba_type = typing_context._lookup_global(value)
        return _memoize_function(numba_type) if type(numba_type) is types.Function else numba_type

    memoized_context = copy.copy(typing_context)
    memoized_context._lookup_global = lookup_global
    return memoized_context


def _finalize_helper(library: _HelperLibrary, *_: Any) -> object:
    """Replaces `get_executable`. numba uses the result only as a key, because Python never calls a helper."""
    library.finalize()
    return object()


class KernelCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        is_helper = state.flags.no_cpython_wrapper
        library_class = _HelperLibrary if is_helper else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _memoize_signatures(state.typingctx)
        state.targetctx = state.targetctx.subtarget(typing_context=state.typingctx)
        if is_helper:
            state.targetctx.get_executable = _finalize_helper
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [
            (KernelLowering if compiler_pass is NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass.__name__ not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]
