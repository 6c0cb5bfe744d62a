"""The operators that a graph may hold: pure functions that check their own arguments.

A file can name no others, and a module that uses another stays Python.
"""

import torch

from qcore._ir import ops

_ELEMENTWISE = """
    abs acos acosh add addcdiv addcmul angle asin asinh atan atan2 atanh bitwise_and bitwise_not
    bitwise_or bitwise_xor __and__ __or__ __xor__ ceil celu clamp clamp_max clamp_min clip copysign
    cos cosh div elu eq erf erfc erfinv exp exp2 expm1 fill floor floor_divide fmod frac ge gelu glu
    gt hardshrink hardsigmoid hardswish hardtanh hypot isclose isfinite isin isinf isnan isneginf
    isposinf le leaky_relu lerp log log10 log1p log2 log_sigmoid logaddexp logical_and logical_not
    logical_or logical_xor logit lt masked_fill maximum minimum mish mul multiply nan_to_num ne neg
    pow prelu reciprocal relu relu6 remainder round rsqrt rsub selu sgn sigmoid sign silu sin sinc
    sinh softplus softshrink sqrt square sub tan tanh threshold true_divide trunc where xlogy zero
"""
_REDUCTIONS = """
    all amax amin aminmax any argmax argmin argsort bucketize cdist cosine_similarity count_nonzero
    cummax cummin cumprod cumsum diff linalg_norm linalg_vector_norm log_softmax _log_softmax
    logsumexp max mean median min norm pairwise_distance prod searchsorted softmax _softmax sort std
    std_mean sum topk var var_mean
"""
_SHAPES = """
    alias cat channel_shuffle clone col2im concat constant_pad_nd copy detach diag diag_embed
    diagonal expand expand_as flatten flip gather im2col index index_add index_copy index_fill
    index_put index_select lift_fresh_copy masked_scatter meshgrid one_hot pad permute pixel_shuffle
    pixel_unshuffle repeat repeat_interleave reshape roll rot90 scatter scatter_add scatter_reduce
    select select_scatter slice slice_scatter split split_with_sizes squeeze stack sym_numel
    sym_size t take_along_dim tile _to_copy transpose tril triu type_as unbind unfold _unsafe_view
    unsqueeze view
"""
_FACTORIES = """
    arange bernoulli empty empty_like eye full full_like hann_window linspace new_empty new_full
    new_ones new_zeros ones ones_like rand rand_like randn randn_like scalar_tensor zeros zeros_like
"""
_NETWORKS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d addmm affine_grid_generator _assert_async avg_pool1d
    avg_pool2d avg_pool3d baddbmm batch_norm bilinear bmm conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d cross_entropy_loss dot einsum embedding grid_sampler
    group_norm instance_norm layer_norm linear matmul max_pool1d max_pool2d max_pool2d_with_indices
    max_pool3d mm mv _native_batch_norm_legit_no_training outer rms_norm
    scaled_dot_product_attention upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact2d
    upsample_trilinear3d
"""
_NAMES = frozenset((_ELEMENTWISE + _REDUCTIONS + _SHAPES + _FACTORIES + _NETWORKS).split())


def is_allowed(target: str) -> bool:
    if target in ops.PYTHON_FUNCTIONS:
        return True
    match target.split("."):
        case ["aten", name, overload] if name in _NAMES and not overload.startswith("_"):
            schema = getattr(
                getattr(getattr(torch.ops.aten, name), overload, None), "_schema", None
            )
            return schema is not None and not schema.is_mutable
    return False
