//! LoD tensors. Paddle 3 has dropped most of these operators, so the oracle cannot check them.

use super::support::*;

const LOD: &[i64] = &[0, 2, 2, 5];

/// The sequences `[1, 2]`, `[]` and `[3, 4, 5]` as `x`.
fn on_words(script: &str, fetches: &str) -> Case {
    desc(script, fetches).ragged("x", column(&[1f32, 2.0, 3.0, 4.0, 5.0]), &[LOD])
}

fn rows(elements: &[f32]) -> Tensor {
    column(elements)
}

#[test]
fn a_row_wise_operator_keeps_the_offsets_and_a_pool_drops_the_last() {
    let script = "
        mul X=x Y=w -> Out=scaled
        sequence_pool X=scaled -> Out=sums ; pooltype=SUM pad_value=7.0";
    let case = desc(script, "scaled sums").weight("w", rows(&[2.0]));
    let case = case.ragged("x", rows(&[1.0, 2.0, 3.0, 4.0, 5.0]), &[&[0, 1, 3], LOD]);
    let scaled = rows(&[2.0, 4.0, 6.0, 8.0, 10.0]);
    let documents = list(&[0, 1, 3]);
    case.gives(&[scaled, documents.clone(), list(LOD), rows(&[6.0, 7.0, 24.0]), documents]);
}

#[test]
fn a_sequence_operator_needs_offsets() {
    let case = desc("sequence_pool X=x -> Out=y", "y").given("x", rows(&[1.0]));
    case.fails("in sequence_pool \"y\"");
}

#[test]
fn sequences_are_rearranged() {
    let reversed = [rows(&[2.0, 1.0, 5.0, 4.0, 3.0]), list(LOD)];
    on_words("sequence_reverse X=x -> Y=y", "y").gives(&reversed);

    let case = on_words("sequence_concat X=x,other -> Out=y", "y");
    let case = case.ragged("other", rows(&[8.0, 9.0]), &[&[0, 1, 2, 2]]);
    case.gives(&[rows(&[1.0, 2.0, 8.0, 9.0, 3.0, 4.0, 5.0]), list(&[0, 3, 4, 7])]);

    let case = on_words("sequence_slice X=x Offset=from Length=n -> Out=y", "y");
    let case = case.given("from", column(&[0_i64, 0, 1])).given("n", column(&[1_i64, 0, 2]));
    case.gives(&[rows(&[1.0, 4.0, 5.0]), list(&[0, 1, 1, 3])]);

    let case = on_words("sequence_expand_as X=each Y=x -> Out=y", "y");
    let case = case.given("each", rows(&[7.0, 8.0, 9.0]));
    case.gives(&[rows(&[7.0, 7.0, 9.0, 9.0, 9.0]), list(LOD)]);

    let case = desc("sequence_erase X=x -> Out=y ; tokens=2,4", "y");
    let case = case.ragged("x", column(&[1_i64, 2, 3, 4, 5]), &[LOD]);
    case.gives(&[column(&[1_i64, 3, 5]), list(&[0, 1, 1, 3])]);
}

#[test]
fn a_reshape_must_leave_whole_rows_in_each_sequence() {
    let case = |offsets| {
        let case = desc("sequence_reshape X=x -> Out=y ; new_dim=2", "y");
        case.ragged("x", counting(&[6, 1]), &[offsets])
    };
    case(&[0, 2, 6]).gives(&[counting(&[3, 2]), list(&[0, 1, 3])]);
    case(&[0, 3, 6]).fails("a sequence does not fill whole rows");
}

#[test]
fn unpadding_undoes_padding() {
    let script = "
        sequence_pad X=x PadValue=fill -> Out=padded Length=n
        sequence_unpad X=padded Length=n -> Out=y";
    let padded = f32s(&[3, 3, 1], &[1.0, 2.0, 9.0, 9.0, 9.0, 9.0, 3.0, 4.0, 5.0]);
    let expected = [padded, list(&[2, 0, 3]), rows(&[1.0, 2.0, 3.0, 4.0, 5.0]), list(LOD)];
    on_words(script, "padded n y").weight("fill", floats(&[9.0])).gives(&expected);
}

#[test]
fn a_convolution_may_pad_with_stored_rows() {
    let script = "sequence_conv X=x Filter=w PaddingData=edges -> Out=y ; \
                  contextStart=-1 contextLength=3 paddingTrainable=true";
    let case = on_words(script, "y").weight("w", rows(&[100.0, 10.0, 1.0]));
    let expected = [rows(&[812.0, 129.0, 834.0, 345.0, 459.0]), list(LOD)];
    case.weight("edges", rows(&[8.0, 9.0])).gives(&expected);
}

#[test]
fn a_dynamic_rnn_steps_through_the_living_sequences() {
    let script = "
        lod_rank_table X=x -> Out=ranks
        max_sequence_len RankTable=ranks -> Out=steps
        lod_tensor_to_array X=x RankTable=ranks -> Out=inputs[]
        reorder_lod_tensor_by_rank X=start RankTable=ranks -> Out=state
        fill_constant -> Out=t ; shape=1 dtype=3 value=0.0
        less_than X=t Y=steps -> Out=go
        while Condition=go {
            read_from_array X=inputs[] I=t -> Out=input
            shrink_rnn_memory X=state I=t RankTable=ranks -> Out=living
            elementwise_add X=living Y=input -> Out=state
            write_to_array X=state I=t -> Out=outputs[]
            increment X=t -> Out=t
            less_than X=t Y=steps -> Out=go
        }
        array_to_lod_tensor X=outputs[] RankTable=ranks -> Out=y";
    let case = on_words(script, "y").given("start", rows(&[10.0, 20.0, 30.0]));
    case.gives(&[rows(&[11.0, 13.0, 33.0, 37.0, 42.0]), list(LOD)]);
}

#[test]
fn each_row_takes_its_own_branch() {
    let script = "
        split_lod_tensor X=x Mask=mask -> OutTrue=yes OutFalse=no
        conditional_block Cond=yes {
            scale X=yes -> Out=then ; scale=10.0
        }
        merge_lod_tensor X=x Mask=mask InTrue=then InFalse=no -> Out=y";
    let case = desc(script, "y").given("x", rows(&[1.0, 2.0, 3.0]));
    case.given("mask", column(&[true, false, true])).gives(&[rows(&[10.0, 2.0, 30.0])]);
}

#[test]
fn an_ended_prefix_offers_only_itself_to_the_beam() {
    let script = "beam_search pre_ids=last pre_scores=before ids=ids scores=scores \
                  -> selected_ids=tokens parent_idx=parents ; beam_size=2 end_id=0";
    let levels: &[&[i64]] = &[&[0, 2], &[0, 1, 2]];
    let case = desc(script, "tokens parents")
        .ragged("last", column(&[0_i64, 5]), levels)
        .ragged("before", rows(&[0.5, 0.4]), levels)
        .ragged("ids", i64s(&[2, 2], &[1, 2, 3, 4]), levels)
        .ragged("scores", f32s(&[2, 2], &[0.9, 0.8, 0.1, 0.3]), levels);
    let parents = tensor(&[2], &[0_i32, 1]);
    case.gives(&[column(&[0_i64, 4]), list(&[0, 2]), list(&[0, 1, 2]), parents]);
}

#[test]
fn regions_keep_their_images_on_the_way_to_a_level() {
    let script = "distribute_fpn_proposals FpnRois=x -> MultiFpnRois=fine,coarse ; \
                  min_level=2 max_level=3 refer_level=3 refer_scale=10";
    let small = [0.0, 0.0, 4.0, 4.0];
    let large = [0.0, 0.0, 20.0, 20.0];
    let regions = f32s(&[2, 4], &[large, small].concat());
    let case = desc(script, "fine coarse").ragged("x", regions, &[&[0, 1, 2]]);
    case.gives(&[f32s(&[1, 4], &small), list(&[0, 0, 1]), f32s(&[1, 4], &large), list(&[0, 1, 1])]);
}
