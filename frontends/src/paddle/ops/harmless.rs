//! The attributes that any operator may have, and that do not change what it computes.

/// In the notation of the [ledger](crate::ledger). In order, they:
///
/// - say what an operator is for, and where it runs;
/// - choose and tune a library's kernels, of which the plain CPU kernel is the reference;
/// - stand for a neighbour that an optimiser has fused in, unless they are off;
/// - record what PaddleSlim has measured or done.
pub const EVERYWHERE: &str = "\
    struct_name origin_id op_role op_role_var op_namescope op_callstack op_device is_test \
    inplace place place_type force_cpu \
    use_cudnn use_mkldnn use_onednn mkldnn_data_type onednn_data_type use_quantizer use_addto \
    exhaustive_search workspace_size_MB force_fp32_output x_data_format y_data_format \
    Scale_x Scale_y Scale_in Scale_in_eltwise Scale_weights Scale_out scale_x scale_y scale_out \
    @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@ @ENABLE_CACHE_RUNTIME_CONTEXT@ \
    fuse_relu=0 fuse_with_relu=0 fuse_relu_before_depthwise_conv=0 fuse_brelu=0 fuse_eltwise=0 \
    fuse_residual_connection=0 fuse_activation= fuse_activation_type= fused_output_scale=1 \
    fuse_brelu_threshold fuse_alpha fuse_beta \
    fuse_activation_alpha fuse_activation_beta fuse_activation_scale \
    fused_reshape2_shape= fused_reshape_X= fused_reshape_Y= fused_reshape_Out= \
    fused_transpose_X= fused_transpose_Y= fused_transpose_Out= \
    with_quant_attr skip_quant out_threshold quantization_type bit_length weight_bits \
    activation_bits activation_quantize_type weight_quantize_type";

/// Whether it is the range that PaddleSlim has seen in a slot's variable, as `Input0_threshold` is.
pub fn is_observed_range(name: &str) -> bool {
    let variable = name.strip_suffix("_threshold");
    variable.is_some_and(|slot| slot.ends_with(|last: char| last.is_ascii_digit()))
}
