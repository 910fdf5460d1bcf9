//! Overwritten variables, in-place operators, branches, loops and tensor arrays.

use pdc_ir::Interpreter;

use super::support::*;

fn flag(holds: bool) -> Tensor {
    tensor(&[1], &[holds])
}

#[test]
fn a_variable_holds_what_was_last_written() {
    let script = "
        scale X=x -> Out=y ; scale=2.0
        assign X=y -> Out=before
        elementwise_add X=y Y=x -> Out=y
        scale X=y -> Out=x ; bias=1.0";
    let expected = [floats(&[2.0, 4.0]), floats(&[3.0, 6.0]), floats(&[4.0, 7.0])];
    desc(script, "before y x").given("x", floats(&[1.0, 2.0])).gives(&expected);
}

#[test]
fn an_in_place_operator_changes_its_operand_for_later_readers_only() {
    let script = "
        add x x -> y
        assign y -> before
        multiply_ y x -> renamed
        add y x -> after
        assign_out_ after before -> written
        add x before -> last";
    let expected = [floats(&[18.0]), floats(&[21.0]), floats(&[24.0])];
    pir(script, "renamed after last").given("x", floats(&[3.0])).gives(&expected);
}

#[test]
fn a_stored_variable_that_is_updated_is_a_state() {
    let case = desc("elementwise_add X=total Y=x -> Out=total", "total");
    let case = case.weight("total", floats(&[10.0])).given("x", floats(&[1.0]));
    let program = case.import(false).unwrap();
    let mut interpreter = Interpreter::new(&program);
    for total in [11.0, 12.0] {
        assert_eq!(interpreter.run(case.inputs()).unwrap(), [floats(&[total])]);
    }
}

#[test]
fn both_formats_branch_to_results_of_different_sizes() {
    let blocks = "
        conditional_block Cond=p ; is_scalar_condition=true {
            concat X=x,x -> Out=then
        }
        logical_not X=p -> Out=q
        conditional_block Cond=q ; is_scalar_condition=true {
            scale X=x -> Out=otherwise ; scale=-1.0
        }
        cast X=p -> Out=mask ; out_dtype=2
        select_input X=otherwise,then Mask=mask -> Out=y";
    let regions = "
        if p -> y {
            0.combine x x -> both:2
            concat both -> then
            2.yield then
        } {
            scale x -> otherwise ; scale=-1.0
            2.yield otherwise
        }";
    for case in [desc(blocks, "y"), pir(regions, "y")] {
        let case = case.given("x", floats(&[5.0]));
        case.clone().given("p", flag(true)).gives(&[floats(&[5.0, 5.0])]);
        case.given("p", flag(false)).gives(&[floats(&[-5.0])]);
    }
}

#[test]
fn a_block_that_is_skipped_writes_nothing() {
    let script = "
        conditional_block Cond=p ; is_scalar_condition=true {
            scale X=x -> Out=x ; scale=2.0
            assign X=x -> Out=inner
        }";
    let case =
        |fetch, holds| desc(script, fetch).given("x", floats(&[5.0])).given("p", flag(holds));
    case("x inner", true).gives(&[floats(&[10.0]), floats(&[10.0])]);
    case("x", false).gives(&[floats(&[5.0])]);
    case("inner", false).fails("\"inner\" is read before it is written");
}

#[test]
fn both_formats_loop_over_an_array_any_number_of_times() {
    let block = "
        fill_constant -> Out=i ; shape=1 dtype=3 value=0.0
        write_to_array X=x I=i -> Out=powers[]
        less_than X=i Y=n -> Out=go
        while Condition=go {
            read_from_array X=powers[] I=i -> Out=last
            elementwise_mul X=last Y=x -> Out=next
            increment X=i -> Out=i
            write_to_array X=next I=i -> Out=powers[]
            less_than X=i Y=n -> Out=go
        }
        tensor_array_to_tensor X=powers[] -> Out=y";
    // As recurrent cells are exported: the loop has no values, and writes to those outside it.
    let region = "
        full -> i ; shape=1 dtype=int64 value=0.0
        create_array -> powers
        array_write_ powers x i -> first
        less_than i n -> go
        while go {
            array_read powers i -> last
            multiply last x -> next
            increment_ i -> stepped
            array_write_ powers next i -> written
            less_than i n -> again
            2.yield again
        }
        array_to_tensor powers -> y";
    for case in [desc(block, "y"), pir(region, "y")] {
        let case = case.given("x", floats(&[3.0]));
        case.clone().given("n", list(&[0])).gives(&[floats(&[3.0])]);
        case.given("n", list(&[3])).gives(&[floats(&[3.0, 9.0, 27.0, 81.0])]);
    }
}

#[test]
fn a_loop_yields_all_its_values_at_once() {
    let script = "
        less_than a limit -> go
        while go a b -> last following {
            args -> older newer
            add older newer -> sum
            less_than newer limit -> again
            2.yield again newer sum
        }";
    let case = pir(script, "last following").given("a", list(&[1])).given("b", list(&[1]));
    case.weight("limit", list(&[10])).gives(&[list(&[13]), list(&[21])]);
}

#[test]
fn an_assertion_fails_the_run_though_nothing_reads_it() {
    let case = pir("assert p _", "x").given("x", floats(&[1.0]));
    case.clone().given("p", flag(true)).gives(&[floats(&[1.0])]);
    case.given("p", flag(false)).fails("an assertion of the model fails");
}

#[test]
fn reading_past_an_array_fails_the_run() {
    let script = "
        fill_constant -> Out=zero ; shape=1 dtype=3 value=0.0
        write_to_array X=x I=zero -> Out=all[]
        read_from_array X=all[] I=i -> Out=y";
    let case = desc(script, "y").given("x", floats(&[1.0])).given("i", list(&[1]));
    case.fails("in read_from_array \"y\"");
}

#[test]
fn a_python_variable_that_a_loop_first_sets_takes_its_type() {
    let script = "
        full -> unset ; shape=1 dtype=bool value=0.0
        while go unset -> last {
            args -> before
            logical_not go -> stop
            2.yield stop x
        }";
    let case = pir(script, "last").given("go", flag(true)).given("x", counting(&[2, 2]));
    case.gives(&[counting(&[2, 2])]);
}

#[test]
fn a_scalar_that_a_loop_widens_may_be_broadcast_but_not_summed() {
    let case = |reader: &str| {
        let script = format!(
            "full -> start ; shape=1 dtype=float32 value=1.0
            while go start -> last {{
                args -> before
                {reader} before -> read
                logical_not go -> stop
                2.yield stop x
            }}"
        );
        pir(&script, "last").given("go", flag(true)).given("x", counting(&[2, 2]))
    };
    case("tanh").gives(&[counting(&[2, 2])]);
    case("sum").fails("starts as a scalar and becomes f32[-1, 2], and sum could tell");
}

#[test]
fn a_pop_shortens_the_array_that_it_reads() {
    let script = "
        create_array -> all
        array_write_ all x zero -> written
        array_pop all -> rest last ; index=-1
        array_length all -> length";
    let case = pir(script, "last length").given("x", floats(&[2.0])).weight("zero", list(&[0]));
    case.gives(&[floats(&[2.0]), list(&[0])]);
}

#[test]
fn a_structural_operator_is_refused_an_unknown_argument() {
    let block = |arguments| format!("conditional_block {arguments} {{\nassign X=x -> Out=x\n}}");
    let region = "if p -> y ; lazy=true {\n2.yield x\n} {\n2.yield x\n}";
    let refusals = [
        (desc(&block("Cond=p ; is_scalar_conditon=true"), "x"), "attribute \"is_scalar_conditon\""),
        (desc(&block("Cond=p Unless=p"), "x"), "the input \"Unless\""),
        (pir(region, "y"), "attribute \"lazy\" is not supported"),
    ];
    for (case, words) in refusals {
        case.given("x", floats(&[5.0])).given("p", flag(true)).fails(words);
    }
}
