//! `pdc dump --format html`. These tests read the page's data, and those in `browser` use it.

mod browser;

use std::fmt::Write;

use serde_json::{Value, json};

use crate::onnx;
use crate::support::Folder;

/// Markup that would run a script, or end or swallow the page's own, with what else needs escaping.
const MARKUP: &str = "<!--<script></script><img src=x onerror=window.ran=1>&amp;\"'\\\u{2028}${x}";

/// A model whose input, nodes, scopes and output are all named with `MARKUP`.
fn model_of_markup() -> Vec<u8> {
    let names: Vec<_> = (0..9).map(|at| format!("{MARKUP}{}/{MARKUP}{at}", at / 5)).collect();
    let reads: Vec<_> = [MARKUP].into_iter().chain(names.iter().map(String::as_str)).collect();
    let nodes = names.iter().zip(reads.chunks(1)).map(|(name, read)| ("Sin", read, name.as_str()));
    onnx::model(&[MARKUP], &nodes.collect::<Vec<_>>())
}

/// Layers of ten source nodes with a skip connection, each named by its layer and its position.
fn layers(count: usize, name: impl Fn(usize, usize) -> String) -> String {
    let mut text = String::from("pdir 1\n%v0 = input \"x\" : f32[n, 8]\n");
    for (layer, position) in (0..count).flat_map(|layer| (0..10).map(move |at| (layer, at))) {
        let last = 10 * layer + position;
        let op = match position {
            4 => format!("scan %v{last}, sum, axis=1"),
            9 => format!("add %v{last}, %v{}", 10 * layer),
            _ => format!("mul %v{last}, %v{last}"),
        };
        writeln!(text, "%v{} = {op} @ Step {:?}", last + 1, name(layer, position)).unwrap();
    }
    text + &format!("output \"y\", %v{}\n", 10 * count)
}

impl Folder {
    /// Writes `page.html`, and returns the data in it.
    #[track_caller]
    fn page(&self, arguments: &str) -> Value {
        self.run(&format!("dump {arguments} --format html -o page.html"), 0);
        let page = String::from_utf8(self.read("page.html")).unwrap();
        let data = page.split_once(r#"type="application/json">"#).unwrap().1;
        // A browser might take any `<` for the start of a tag or of a comment.
        serde_json::from_str(data.split_once('<').unwrap().0).unwrap()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn level_labels(data: &Value) -> Vec<&str> {
    list(&data["graphs"][0]["levels"]).iter().map(|it| it["label"].as_str().unwrap()).collect()
}

#[test]
fn a_kernel_has_its_source_nodes_its_boundary_and_its_code() {
    let folder = Folder::new();
    let data = folder.page("lookup.pdir --dim n=3");
    let [kernel] = list(&data["kernels"]) else { panic!("{data}") };
    let sources = list(&kernel["origins"]).iter().map(|at| &data["origins"][number(at)][1]);
    let mut sources: Vec<_> = sources.map(|name| name.as_str().unwrap()).collect();
    sources.sort_unstable();
    assert_eq!(sources, ["/embed/Gather", "/embed/Mul"]);
    assert!(kernel["boundary"].as_str().unwrap().starts_with("its result is an output"));
    // Three ids, then the table, the weights and the result, which have six floats each.
    assert_eq!(kernel["bytes"], 3 * 8 + 3 * 6 * 4);
    let code = data["listings"][number(&kernel["listings"][0])][1].as_str().unwrap();
    assert!(folder.succeed("dump lookup.pdir --dim n=3 --after lower").contains(code.trim()));
}

#[test]
fn the_arena_is_that_of_the_measured_run() {
    let folder = Folder::new();
    let arguments = "digits.pdir --input images=smudged.npy --threads 1";
    let data = folder.page(arguments);
    assert_eq!(data["sizes"], json!([["batch", 3]]));
    assert!(list(&data["kernels"]).iter().all(|kernel| kernel["cost"]["calls"] == 1));

    let buffers = list(&data["buffers"]);
    let end = |it: &Value| number(&it["offset"]) + number(&it["bytes"]);
    let top = buffers.iter().map(end).max().unwrap().next_multiple_of(64);
    assert_eq!(top, folder.json(&format!("inspect {arguments} --json"))["arena_bytes"]);
    let precedes = |a: &Value, b: &Value| {
        end(a) <= number(&b["offset"]) || number(&a["dies"]) < number(&b["born"])
    };
    for (position, a) in buffers.iter().enumerate() {
        assert!(buffers[..position].iter().all(|b| precedes(a, b) || precedes(b, a)), "{a}");
    }
}

#[test]
fn scopes_come_from_names_or_from_an_exporters_notes() {
    let folder = Folder::new();
    folder.write("m.pdir", layers(3, |layer, at| format!("/net/layer.{layer}/Step_{at}")));
    assert_eq!(
        level_labels(&folder.page("m.pdir"))[1..],
        [0, 1, 2].map(|n| format!("net/layer.{n}"))
    );

    let node = |at: usize| {
        let path = format!(": Net/body: Sequential/body.{}: Block/sin_{at}: aten.sin", at / 4);
        let note = onnx::message().bytes(1, "namespace").bytes(2, path);
        let node = onnx::message().bytes(1, format!("v{at}")).bytes(2, format!("v{}", at + 1));
        node.bytes(3, format!("node_sin_{at}")).bytes(4, "Sin").bytes(9, note)
    };
    let graph = (0..8).fold(onnx::message(), |graph, at| graph.bytes(1, node(at)));
    let [input, output] = ["v0", "v8"].map(|name| onnx::declaration(name, &["n"]));
    folder.write("m.onnx", onnx::with_header(graph.bytes(11, input).bytes(12, output)));
    assert_eq!(level_labels(&folder.page("m.onnx"))[1..], ["body/0", "body/1"]);
}

#[test]
fn a_model_without_scopes_is_cut_into_small_pictures_whose_boxes_do_not_overlap() {
    let folder = Folder::new();
    folder.write("m.pdir", layers(30, |layer, at| format!("step_{layer}_{at}")));
    let mut drawn = 0;
    for level in list(&folder.page("m.pdir")["graphs"][0]["levels"]) {
        drawn += list(&level["boxes"]).iter().filter(|it| it["kind"] == "item").count();
        let frames: Vec<[i32; 4]> =
            serde_json::from_value(level["layout"]["frames"].clone()).unwrap();
        assert!(frames.len() <= 60, "{level}");
        let precedes = |a: &[i32; 4], b: &[i32; 4]| a[0] + a[2] <= b[0] || a[1] + a[3] <= b[1];
        for (position, a) in frames.iter().enumerate() {
            assert!(frames[..position].iter().all(|b| precedes(a, b) || precedes(b, a)), "{level}");
        }
    }
    assert_eq!(drawn, 302);
}

#[test]
fn a_tangle_has_all_its_edges_and_routes_only_the_short_ones() {
    let mut text = String::from("pdir 1\n%v0 = input \"x\" : f32[n]\n");
    for at in 1..=40 {
        writeln!(text, "%v{at} = add %v{}, %v{} @ Add \"n{at}\"", at - 1, at / 4).unwrap();
    }
    let folder = Folder::new();
    folder.write("m.pdir", text + "output \"y\", %v40\n");
    let data = folder.page("m.pdir");
    let edges = list(&data["graphs"][0]["levels"][0]["layout"]["edges"]);
    // The first node reads one value twice, and the output reads the last.
    assert_eq!(edges.len(), 2 * 40);
    let bends = |edge: &Value| list(&edge["bends"]).len();
    assert!(edges.iter().all(|it| number(&it["to"]) > number(&it["from"]) + 1 || bends(it) > 0));
    assert!(edges.iter().map(bends).sum::<usize>() < 320, "{edges:?}");
}

#[test]
fn names_are_data_and_never_markup() {
    let folder = Folder::new();
    folder.write("m.onnx", model_of_markup());
    assert!(list(&folder.page("m.onnx")["origins"]).iter().any(|origin| origin[1] == MARKUP));
}

#[test]
fn what_makes_no_page_is_refused() {
    let folder = Folder::new();
    folder.succeed("compile lookup.pdir -o lookup.pdc");
    folder.fail("dump lookup.pdc --format html", 2, &["dump the source model"]);
    folder.fail("dump lookup.pdir --inputs in.npz", 2, &["--format html"]);
    folder.fail("dump digits.pdir --format html --inputs in.npz -o page.html", 1, &["ids"]);
    assert!(!folder.path("page.html").exists());
}
