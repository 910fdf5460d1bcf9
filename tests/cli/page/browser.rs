//! The page in headless Chromium, which is `chromium` on the path, or else `PDC_CHROMIUM`.

use std::process::Command;

use serde_json::{Value, json};

use super::{MARKUP, layers, list, model_of_markup, number};
use crate::support::{Folder, assert_has};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --window-size=1400,900 \
    --virtual-time-budget=60000 --dump-dom";

/// Opens `page.html`, and returns what the body of a function in `user.js`'s terms returns there.
#[track_caller]
fn play(folder: &Folder, steps: &str) -> Value {
    let user = include_str!("user.js");
    let script = format!("<script>{{ {user} play(async () => {{ {steps} }}); }}</script><header>");
    let page = String::from_utf8(folder.read("page.html")).unwrap();
    folder.write("played.html", page.replacen("<header>", &script, 1));

    let mut chromium = Command::new(std::env::var_os("PDC_CHROMIUM").unwrap_or("chromium".into()));
    // SAFETY: the call has no arguments, and cannot fail.
    let is_root = unsafe { libc::geteuid() } == 0;
    chromium.args(FLAGS.split_whitespace()).args(is_root.then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path("profile").display()));
    let output = chromium.arg(folder.path("played.html")).output().expect("Chromium starts");

    let document = String::from_utf8_lossy(&output.stdout);
    let Some((_, result)) = document.split_once(">RESULT") else {
        panic!("the steps did not end:\n{}", String::from_utf8_lossy(&output.stderr));
    };
    let mut result: Value = serde_json::from_str(result.split_once('<').unwrap().0).unwrap();
    assert_eq!(result["errors"], json!([]));
    result["seen"].take()
}

#[track_caller]
fn assert_shows(seen: &Value, parts: &[&str]) {
    assert_has(seen.as_str().unwrap(), parts);
}

#[test]
#[ignore = "needs Chromium"]
fn a_reader_follows_a_node_through_every_tab() {
    let folder = Folder::new();
    let data = folder.page("digits.pdir --input images=smudged.npy --threads 1");
    let seen = play(
        &folder,
        r##"const seen = {};
        await click(".box", "hidden");
        seen.node = text("#details");
        await click("#details section button", "matmul");
        seen.kernel = text("#details");
        seen.isInView = isVisible(".box.picked");
        await navigate(() => history.back());
        seen.back = text("#details");
        await click("#tabs button", "Passes");
        await click(".side button", "pack-weights");
        seen.difference = [text(".document .removed"), text(".document .added")];
        await click("#tabs button", "Kernels");
        seen.rows = all("tbody tr").length;
        await click("#details button", "is an output");
        seen.reasons = texts("tbody .prose");
        await click("#tabs button", "Memory");
        seen.buffers = all(".buffer").length;
        await click(".buffer");
        seen.buffer = text("#details");
        await click("#tabs button", "Time");
        seen.time = text("#view");
        await click("circle");
        seen.cost = text("#details");
        await navigate(() => (location.hash = "tab=x&graph=9&level=-1&pick=length"));
        seen.lost = text("#details h2");
        return seen;"##,
    );
    assert_shows(&seen["node"], &["linear", "f32[batch, 32]", "matmul %5, %1", "pack-weights"]);
    assert_shows(&seen["kernel"], &["hidden", "Ends because", "packed_matmul", "Generated code"]);
    assert_eq!(seen["isInView"], true);
    assert_eq!(seen["back"], seen["node"]);
    assert_shows(&seen["difference"][0], &["matmul : f32[batch, 32]"]);
    assert_shows(&seen["difference"][1], &["packed_matmul kernel=product_f32 : f32[batch, 32]"]);
    assert_eq!(seen["rows"], list(&data["kernels"]).len());
    assert_eq!(list(&seen["reasons"]).len(), 3);
    assert_eq!(seen["buffers"], list(&data["buffers"]).len());
    assert_shows(&seen["buffer"], &["A buffer of", "First written by"]);
    assert_shows(&seen["time"], &["GFLOP/s", "GB/s", "Of the limit"]);
    assert_shows(&seen["cost"], &["in 1 call", "allows"]);
    assert_eq!(seen["lost"], "Whole graph");
}

#[test]
#[ignore = "needs Chromium"]
fn any_of_5000_nodes_is_a_search_away_and_the_document_stays_small() {
    let folder = Folder::new();
    folder.write("m.pdir", layers(500, |layer, at| format!("/layer.{layer}/Step_{at}")));
    folder.page("m.pdir");
    let seen = play(
        &folder,
        r##"const seen = { figures: text("#figures"), elements: [] };
        type("step");
        seen.elements.push(all("*").length);
        type("LAYER.437/ step_7");
        await click("#results button");
        [seen.crumbs, seen.node] = [texts(".crumbs button"), text("#details")];
        seen.isInView = isVisible(".box.picked");
        await click(".port", "to ");
        seen.next = text(".crumbs button:last-child");
        for (const tab of ["Passes", "Kernels", "Memory", "Time", "Graph"]) {
          await click("#tabs button", tab);
          seen.elements.push(all("*").length);
        }
        return seen;"##,
    );
    assert_shows(&seen["figures"], &["5,002 nodes"]);
    assert_shows(&seen["node"], &["/layer.437/Step_7"]);
    assert_eq!(list(&seen["crumbs"]).len(), 3);
    assert_eq!([&seen["crumbs"][2], &seen["next"]], ["layer.437", "layer.438"]);
    assert_eq!(seen["isInView"], true);
    assert!(list(&seen["elements"]).iter().all(|count| number(count) < 4000), "{seen}");
}

#[test]
#[ignore = "needs Chromium"]
fn a_node_that_became_part_of_a_pattern_leads_to_its_kernel() {
    let text = r#"pdir 1
        %x = input "x" : f32[n, 8]
        %t = transpose %x, [1, 0] @ Transpose "/keys"
        %s = matmul %x, %t @ MatMul "/scores"
        %p = softmax %s, axis=1 @ Softmax "/weights"
        %y = matmul %p, %x @ MatMul "/mix"
        output "y", %y"#;
    let folder = Folder::new();
    folder.write("m.pdir", text);
    folder.page("m.pdir");
    let steps = r##"await click(".box", "scores");
        await click("#details button", "attention");
        return text("#details");"##;
    assert_shows(&play(&folder, steps), &["/mix", "Generated code: attention"]);
}

#[test]
#[ignore = "needs Chromium"]
fn names_stay_text_wherever_they_are_shown() {
    let folder = Folder::new();
    folder.write("<img>.onnx", model_of_markup());
    folder.page("<img>.onnx --after simplify");
    let seen = play(
        &folder,
        r##"const seen = { title: document.title, texts: [], images: 0 };
        const look = (selector) => {
          seen.texts.push(text(selector));
          seen.images += all("img").length;
        };
        for (const graph of ["Kernels", "Model", "After simplify"]) {
          await click(".side button", graph);
          look(".picture");
          await click(".box.signature", "input");
          look("#details");
        }
        type("onerror");
        look("#results");
        for (const tab of ["Passes", "Kernels"]) {
          await click("#tabs button", tab);
          if (tab === "Passes") await click(".side button", "fuse");
          look("#view");
        }
        await click("tbody tr");
        look("#details");
        return { ...seen, ran: "ran" in window };"##,
    );
    assert_eq!(seen["title"], "<img>.onnx · pdc");
    assert_eq!([&seen["images"], &seen["ran"]], [&json!(0), &json!(false)]);
    // A box has only the part of a name after its last `/`.
    let tail = MARKUP.rsplit('/').next().unwrap();
    list(&seen["texts"]).iter().for_each(|text| assert_shows(text, &[tail]));
    assert_shows(&seen["texts"][1], &[MARKUP]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_model_that_computes_nothing_has_every_tab() {
    let folder = Folder::new();
    folder.write("m.pdir", "pdir 1\n%c = constant [] : f32[0]\noutput \"c\", %c\n");
    folder.page("m.pdir");
    let steps = r##"const seen = [];
        for (const tab of ["Passes", "Kernels", "Memory", "Time", "Graph"]) {
          await click("#tabs button", tab);
          seen.push(text("header, main, aside"));
        }
        return seen.join();"##;
    let seen = play(&folder, steps);
    assert_shows(&seen, &["nothing in the arena", "Nothing was measured"]);
    assert!(["NaN", "undefined"].iter().all(|it| !seen.as_str().unwrap().contains(it)), "{seen}");
}
