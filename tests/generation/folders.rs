//! The folders of tiny language models, whose tokens are the 256 bytes, `<s>` and `</s>`.

use fastrand::Rng;
use serde_json::{Map, json};

use crate::onnx::{INT64, Message, at_opset, declaration, message, tensor, typed, untyped_graph};
use crate::support::Folder;

pub const START: u32 = 256;
pub const END: u32 = 257;
pub const VOCABULARY: usize = 258;
pub const CONTEXT: usize = 160;
/// A model that reads this token gives NaN.
pub const POISON: u32 = b'~' as u32;

const TEMPLATE: &str = "{% for it in messages %}<s>{{ it.role[0] }}:{{ it.content }}</s>{% endfor %}\
                        {% if add_generation_prompt %}<s>a:{% endif %}";

fn tokenizer() -> String {
    let mut spare = '\u{100}'..;
    let letter = |byte: u8| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => (char::from(byte).into(), byte.into()),
        _ => (spare.next().unwrap().into(), byte.into()),
    };
    let added = [(START, "<s>"), (END, "</s>")].map(|(id, content)| {
        json!({"id": id, "content": content, "special": true, "single_word": false,
               "lstrip": false, "rstrip": false, "normalized": false})
    });
    let stage = json!({"type": "ByteLevel", "add_prefix_space": false});
    let model =
        json!({"type": "BPE", "vocab": Map::from_iter((0..=255).map(letter)), "merges": []});
    json!({"added_tokens": added, "pre_tokenizer": stage, "decoder": stage, "model": model})
        .to_string()
}

/// A scratch folder, in whose `lm` are these graphs, the tokenizer and the settings.
pub fn with_graphs(graphs: &[(&str, Vec<u8>)]) -> Folder {
    let folder = Folder::new();
    let config = json!({"eos_token_id": END, "max_position_embeddings": CONTEXT,
                        "decoder_start_token_id": START});
    folder.write("lm/config.json", config.to_string());
    folder.write("lm/tokenizer.json", tokenizer());
    folder.write("lm/chat_template.jinja", TEMPLATE);
    for (name, graph) in graphs {
        folder.write(&format!("lm/{name}.onnx"), graph);
    }
    folder
}

fn with_ids(graph: Message) -> Message {
    graph.bytes(11, typed("input_ids", INT64, &["batch", "length"]))
}

fn finish_decoder(graph: Message) -> Vec<u8> {
    at_opset(with_ids(graph).bytes(12, declaration("logits", &["batch", "length", "258"])), 23)
}

/// A row of logits for each token. After any other token comes the first byte of `text`, in which
/// none repeats. Then comes each next one, and at last `</s>`.
fn successors(text: &str) -> Vec<u8> {
    let tokens = Vec::from_iter(text.bytes().map(usize::from).chain([END as usize]));
    let mut table = vec![0.0; VOCABULARY * VOCABULARY];
    for (token, row) in table.chunks_mut(VOCABULARY).enumerate() {
        let position = tokens.iter().position(|&it| it == token);
        row[position.and_then(|at| tokens.get(at + 1).copied()).unwrap_or(tokens[0])] = 4.0;
    }
    table[POISON as usize * VOCABULARY] = f32::NAN;
    tensor("successors", &[VOCABULARY, VOCABULARY], &table)
}

/// A model that says `text` when it is greedy.
pub fn reciting(text: &str) -> Vec<u8> {
    let graph = untyped_graph(&[("Gather", &["successors", "input_ids"], "logits")]);
    finish_decoder(graph.bytes(5, successors(text)))
}

/// A decoder that recites `text`, but adds to its logits the sum of what its encoder gives.
pub fn reciting_with_encoder(text: &str) -> Vec<u8> {
    let graph = untyped_graph(&[
        ("Gather", &["successors", "input_ids"], "own"),
        ("ReduceSum", &["encoder_hidden_states"], "total"),
        ("Mul", &["total", "favourite"], "bias"),
        ("Add", &["own", "bias"], "logits"),
    ]);
    let favourite = Vec::from_iter((0..VOCABULARY).map(|it| f32::from(it == usize::from(b'!'))));
    let graph = graph.bytes(5, successors(text)).bytes(5, tensor("favourite", &[258], &favourite));
    finish_decoder(graph.bytes(11, declaration("encoder_hidden_states", &["batch", "frames", "1"])))
}

fn finish_encoder(graph: Message) -> Vec<u8> {
    at_opset(graph.bytes(12, declaration("last_hidden_state", &["batch", "length", "1"])), 23)
}

/// It gives 1 for each token.
pub fn text_encoder() -> Vec<u8> {
    let graph = untyped_graph(&[("Gather", &["ones", "input_ids"], "last_hidden_state")]);
    finish_encoder(with_ids(graph.bytes(5, tensor("ones", &[VOCABULARY, 1], &[1.0; VOCABULARY]))))
}

pub fn feature_encoder() -> Vec<u8> {
    let graph = untyped_graph(&[("Relu", &["input_features"], "last_hidden_state")]);
    finish_encoder(graph.bytes(11, declaration("input_features", &["batch", "length", "1"])))
}

/// Two layers of attention with a cache and random weights, so every token affects all later ones.
pub fn transformer() -> Vec<u8> {
    const WIDTH: usize = 32;
    let mut random = Rng::with_seed(0);
    let mut weights = |rows: usize, columns: usize, scale: f32| {
        Vec::from_iter((0..rows * columns).map(|_| scale * (random.f32() - 0.5)))
    };
    let node = |operator: &str, inputs: &[&str], outputs: &[&str]| {
        let node = inputs.iter().fold(message(), |node, input| node.bytes(1, input));
        outputs.iter().fold(node, |node, output| node.bytes(2, output)).bytes(4, operator)
    };
    let mut embeddings = weights(VOCABULARY, WIDTH, 1.0);
    embeddings[POISON as usize * WIDTH] = f32::NAN;
    let mut graph = message()
        .bytes(5, tensor("embeddings", &[VOCABULARY, WIDTH], &embeddings))
        .bytes(1, node("Gather", &["embeddings", "input_ids"], &["x0"]));
    for layer in 0..2 {
        let [x, q, k, v, y] = ["x", "q", "k", "v", "y"].map(|name| format!("{name}{layer}"));
        for (result, scale) in [(&q, 1.0), (&k, 1.0), (&v, 2.0)] {
            let matrix = format!("w{result}");
            graph = graph.bytes(5, tensor(&matrix, &[WIDTH, WIDTH], &weights(WIDTH, WIDTH, scale)));
            graph = graph.bytes(1, node("MatMul", &[&x, &matrix], &[result]));
        }
        let names = |prefix| ["key", "value"].map(|kind| format!("{prefix}.{layer}.{kind}"));
        let past = names("past_key_values");
        let present = names("present");
        for (past, present) in past.iter().zip(&present) {
            graph = graph.bytes(11, declaration(past, &["batch", "2", "past", "16"]));
            graph = graph.bytes(12, declaration(present, &["batch", "2", "total", "16"]));
        }
        let attention = node(
            "Attention",
            &[&q, &k, &v, "", &past[0], &past[1]],
            &[&y, &present[0], &present[1]],
        );
        let attributes = [("is_causal", 1), ("q_num_heads", 2), ("kv_num_heads", 2)];
        let attention = attributes.iter().fold(attention, |node, &(name, value)| {
            node.bytes(5, message().bytes(1, name).int(3, value).int(20, 2))
        });
        graph = graph.bytes(1, attention);
        graph = graph.bytes(1, node("Add", &[&x, &y], &[&format!("x{}", layer + 1)]));
    }
    let head = tensor("head", &[WIDTH, VOCABULARY], &weights(WIDTH, VOCABULARY, 2.0));
    finish_decoder(graph.bytes(5, head).bytes(1, node("MatMul", &["x2", "head"], &["logits"])))
}
