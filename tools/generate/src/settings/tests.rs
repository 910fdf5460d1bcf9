use serde_json::json;

use super::*;

fn read(files: &[(&str, &dyn ToString)]) -> Result<Settings> {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        std::fs::write(folder.path().join(name), contents.to_string()).unwrap();
    }
    Settings::read(folder.path(), None)
}

#[test]
fn the_more_specific_file_decides() {
    let config = json!({"eos_token_id": 1, "text_config": {"max_position_embeddings": 64}});
    let generation = json!({"eos_token_id": [1, 106], "do_sample": true, "top_p": 0.5});
    let mut files: Vec<(&str, &dyn ToString)> = vec![("config.json", &config)];
    let settings = read(&files).unwrap();
    assert_eq!((settings.context, settings.end_tokens), (Some(64), vec![1]));
    assert_eq!(settings.sampling, Sampling::default());

    files.push(("generation_config.json", &generation));
    let settings = read(&files).unwrap();
    assert_eq!(settings.end_tokens, [1, 106]);
    let sampled = Sampling { temperature: 1.0, top_k: 50, top_p: 0.5, ..Sampling::default() };
    assert_eq!(settings.sampling, sampled);

    let genai = json!({
        "model": {"context_length": 32, "eos_token_id": null},
        "search": {"do_sample": false, "top_k": 9, "num_beams": 4, "min_length": 0},
    });
    files.push(("genai_config.json", &genai));
    let settings = read(&files).unwrap();
    assert_eq!((settings.context, settings.end_tokens), (Some(32), vec![1, 106]));
    assert_eq!(settings.sampling, Sampling::default());
    assert_eq!(settings.unsupported, ["num_beams"]);
}

#[test]
fn decoders_start_as_their_families_do() {
    let whisper = |forced: Value, languages: Value| {
        json!({"decoder_start_token_id": 8, "forced_decoder_ids": forced, "lang_to_id": languages,
               "no_timestamps_token_id": 20})
    };
    let languages = json!({"<|de|>": 11, "<|en|>": 10});
    let tuned = |language: Value, task: Value| {
        let mut config = whisper(json!([[1, 10], [2, 15]]), json!({"<|de|>": 11, "<|en|>": 10}));
        config["task_to_id"] = json!({"translate": 14, "transcribe": 15});
        config["language"] = language;
        config["task"] = task;
        config
    };
    let unknown = read(&[("generation_config.json", &tuned(json!("elvish"), json!(null)))]);
    let error = unknown.unwrap_err().to_string();
    assert!(error.contains(r#"in language, "elvish" is not in lang_to_id"#), "{error}");
    let cases = [
        (json!({"decoder_start_token_id": 0}), json!([[0]])),
        (json!({"bos_token_id": 2, "forced_bos_token_id": 0}), json!([[2], [0]])),
        (
            whisper(json!([[1, null], [2, 15]]), languages.clone()),
            json!([[8], [11, 10], [15], [20]]),
        ),
        (whisper(json!([[1, 10], [2, 15], [3, 20]]), languages), json!([[8], [10], [15], [20]])),
        (whisper(json!([[1, 20]]), json!(null)), json!([[8], [20]])),
        (tuned(json!("German"), json!(null)), json!([[8], [11], [15], [20]])),
        (tuned(json!("<|de|>"), json!("translate")), json!([[8], [11], [14], [20]])),
        (tuned(json!(null), json!("translate")), json!([[8], [11, 10], [14], [20]])),
    ];
    for (config, start) in cases {
        assert_eq!(json!(read(&[("generation_config.json", &config)]).unwrap().start), start);
    }
}

#[test]
fn a_template_is_found_in_each_of_its_places() {
    let named =
        json!([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]);
    let config =
        json!({"chat_template": named, "bos_token": {"content": "<s>"}, "add_bos_token": true});
    let map = json!({"bos_token": "other", "eos_token": "</s>"});
    let mut files: Vec<(&str, &dyn ToString)> =
        vec![("tokenizer_config.json", &config), ("special_tokens_map.json", &map)];
    let template = read(&files).unwrap().template.unwrap();
    assert_eq!(template.source, "b");
    assert_eq!(json!(template.variables), json!({"bos_token": "<s>", "eos_token": "</s>"}));
    files.push(("chat_template.jinja", &"c"));
    assert_eq!(read(&files).unwrap().template.unwrap().source, "c");
}

#[test]
fn pythons_infinity_is_read_and_a_wrong_type_is_not() {
    let config = "{\n \"limits\": [\n  0.0,\n  Infinity\n ],\n \"x\": NaN,\n \"n_positions\": 8\n}";
    assert_eq!(read(&[("config.json", &config)]).unwrap().context, Some(8));
    let error = read(&[("config.json", &json!({"n_positions": "many"}))]).unwrap_err().to_string();
    assert!(error.contains("config.json: in n_positions, invalid type"), "{error}");
}

#[test]
fn files_from_windows_read_as_clean_ones() {
    let files: [(&str, &dyn ToString); 2] = [
        ("config.json", &"\u{feff}{\r\n \"n_positions\": 8\r\n}"),
        ("chat_template.jinja", &"\u{feff}user\r\n{{ '\r\n' }}"),
    ];
    let settings = read(&files).unwrap();
    assert_eq!(settings.context, Some(8));
    assert_eq!(settings.template.unwrap().source, "user\n{{ '\n' }}");
}

#[test]
fn only_the_long_phi_models_have_a_short_context() {
    for (context, short) in [(16_384, None), (131_072, Some(4096))] {
        let config = json!({"model": {"type": "phi3", "context_length": context}});
        assert_eq!(read(&[("genai_config.json", &config)]).unwrap().short_context, short);
    }
}
