//! `pdc generate`

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::folders::{self, CONTEXT, reciting, with_graphs};
use crate::support::{Folder, assert_has, tensor};

fn saying(text: &str) -> Folder {
    with_graphs(&[("model", reciting(text))])
}

#[test]
fn a_folder_and_its_artifact_give_the_same_text() {
    let folder = saying("né ok");
    for _ in 0..2 {
        folder.succeed("compile lm -o lm/model.pdc");
    }
    for model in ["lm", "lm/model.pdc"] {
        let (text, speed) = folder.run(&format!("generate {model} --chat hi --system be"), 0);
        assert_eq!(text, "né ok\n");
        assert_has(&speed, &["read 15 tokens at", "added 7 at", "tokens/s"]);
    }
    let printed = |flags: &str| folder.run(&format!("generate lm/model.pdc {flags}"), 0).0;
    assert_eq!(printed("--prompt x --prompt o --prompt -n"), "né ok\nk\né ok\n");
    assert_eq!(printed("--prompt x --stop ok"), "né \n");
    assert_eq!(printed("--ids 1,32 --ids 111"), "111,107,257\n107,257\n");
    assert_has(&folder.succeed("inspect lm"), &["tokens", "logits  f32[258]"]);
    folder.fail("compile lm -o lm/tokenizer.json", 2, &["the model's own file"]);
}

#[test]
fn json_has_the_added_ids_and_the_times() {
    let folder = with_graphs(&[("model", folders::transformer())]);
    fs::remove_file(folder.path("lm/tokenizer.json")).unwrap();
    folder.succeed("compile lm -o lm.pdc");
    let run = |flags: &str| {
        folder.json(&format!("generate lm.pdc {flags} --tokens 5 --ignore-end --json"))
    };
    let both = run("--ids 1,2,3 --ids 9 --greedy --threads 2");
    assert_eq!(both["ids"][1], run("--ids 9 --threads 1")["ids"][0]);
    assert_eq!(both["ids"][0].as_array().unwrap().len(), 5);
    assert_eq!(both["ends"], json!(["tokens", "tokens"]));
    assert!(["prompt_ms", "step_ms"].iter().all(|key| both[key].as_f64().unwrap() > 0.0));

    let drawn = |seed: u8| run(&format!("--ids 9 --top-k 30 --seed {seed}"))["ids"].clone();
    assert_eq!(drawn(1), drawn(1));
    assert_ne!(drawn(1), drawn(2));
    folder.fail("generate lm.pdc --prompt hi", 1, &["no tokenizer", "give token ids"]);
    folder.fail("generate lm --chat hi", 1, &["no tokenizer", "tokenizer.json"]);
    assert_has(
        &folder.run("generate lm --ids 1 --tokens 1 --weights f16", 0).1,
        &["1 weight went"],
    );
}

#[test]
fn each_kind_of_folder_is_read() {
    let folder =
        with_graphs(&[("onnx/model_q4", reciting("four")), ("onnx/model", reciting("ful"))]);
    let (text, notes) = folder.run("generate lm --prompt x", 0);
    assert_eq!(text, "ful\n");
    assert_has(&notes, &["has fp32, q4: this is fp32"]);
    assert_eq!(folder.run("generate lm --prompt x --precision q4", 0).0, "four\n");

    let folder = with_graphs(&[("a", reciting("one")), ("b", reciting("two"))]);
    folder.fail("generate lm --prompt x", 1, &["several models", "--precision one of a, b"]);
    let genai =
        |name: &str| json!({"model": {"decoder": {"filename": name}, "eos_token_id": [111]}});
    folder.write("lm/genai_config.json", genai("b.onnx").to_string());
    assert_eq!(folder.run("generate lm --prompt x", 0).0, "tw\n");
    folder.write("lm/genai_config.json", genai("../lm/b.onnx").to_string());
    folder.fail("generate lm --prompt x", 1, &["outside the model's folder"]);
}

#[test]
fn a_decoder_picks_its_language_and_then_reads_its_forced_tokens() {
    let decoder = folders::reciting_with_encoder("abcde");
    let folder =
        with_graphs(&[("encoder_model", folders::feature_encoder()), ("decoder_model", decoder)]);
    folder.save("sound.npz", [("arr_0", tensor(&[1, 1, 1], &[0.5_f32]))]);
    let mut config = json!({"lang_to_id": {"x": 120, "y": 99}, "forced_decoder_ids": [[1, null]]});
    let mut said = |key: &str, value| {
        config[key] = value;
        folder.write("lm/generation_config.json", config.to_string());
        folder.run("generate lm --inputs sound.npz", 0).0
    };
    assert_eq!(said("lang_to_id", json!({"x": 120, "y": 97, "z": 99})), "bcde\n");
    assert_eq!(said("no_timestamps_token_id", json!(99)), "de\n");
    assert_eq!(said("begin_suppress_tokens", json!([100])), "!abcde\n");
}

#[test]
fn bad_input_gets_an_error_that_says_what_to_do() {
    let folder = saying("ok");
    folder.succeed("compile lm -o lm.pdc");
    let long = "x".repeat(CONTEXT + 1);
    let cases: [(&str, i32, &[&str]); 14] = [
        (&format!("lm.pdc --prompt {long}"), 1, &["161 tokens", "holds 160: shorten it"]),
        ("lm.pdc --prompt=", 1, &["empty"]),
        ("lm.pdc --prompt -", 1, &["empty"]),
        ("lm.pdc --chat=", 1, &["empty"]),
        ("lm.pdc --ids=", 1, &["empty"]),
        ("lm.pdc --ids 1 --ids 258", 1, &["no token 258", "below 258"]),
        ("lm.pdc --ids -1", 1, &["no token -1", "below 258"]),
        ("lm/model.onnx --ids 1", 1, &["not the folder of a language model"]),
        ("lookup.pdir --ids 1", 1, &["compile the whole folder"]),
        ("lm.pdc", 2, &["give --prompt, --chat or --ids"]),
        ("lm.pdc --ids 1 --top-p 2", 2, &["from 0 to 1"]),
        ("lm.pdc --prompt x --stop=", 2, &["must not be empty"]),
        ("lm.pdc --ids 1 --precision q4", 2, &["already compiled"]),
        ("lm --ids 1 --state a=b", 2, &["takes no --state"]),
    ];
    for (arguments, status, parts) in cases {
        folder.fail(&format!("generate {arguments}"), status, parts);
    }

    let (texts, error) = folder.run("generate lm.pdc --prompt ~ --prompt x", 1);
    assert_eq!(texts, "\nok\n");
    assert_has(&error, &["not finite"]);

    folder.write("lm/chat_template.jinja", "{{ raise_exception('no thanks') }}");
    folder.fail("generate lm --chat hi", 1, &["chat template failed", "no thanks", "plain prompt"]);
    fs::remove_file(folder.path("lm/chat_template.jinja")).unwrap();
    folder.fail("generate lm --chat hi", 1, &["no chat template", "plain prompt"]);
    folder.write("lm/tokenizer.json", "{");
    folder.fail("generate lm --prompt hi", 1, &["cannot use lm/tokenizer.json"]);

    let mut artifact = folder.read("lm.pdc");
    let at = artifact.windows(10).position(|bytes| bytes == b"end_tokens").unwrap();
    artifact[at] ^= 1;
    folder.write("lm.pdc", artifact);
    folder.fail("generate lm.pdc --ids 1", 1, &["metadata fails its checksum"]);
}

#[test]
fn a_full_context_ends_the_text_and_says_so() {
    let (text, notes) = saying("ok").run("generate lm --prompt x --ignore-end", 0);
    assert_eq!(text.trim_end(), "ok".repeat((CONTEXT - 1) / 3));
    assert_has(&notes, &["context is full, at 160 tokens"]);
}

#[test]
fn a_closed_pipe_ends_a_text_that_has_no_other_end() {
    let folder = saying("ok");
    fs::remove_file(folder.path("lm/config.json")).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command("generate lm --prompt x");
    assert!(command.stdout(writer).stderr(Stdio::null()).status().unwrap().success());
}

#[cfg(unix)]
mod on_a_terminal {
    use std::io::{Read, Write};
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    use super::*;
    use crate::support::terminal;

    #[test]
    fn a_conversation_answers_each_line_that_fits() {
        let folder = saying("ok");
        let [mut keyboard, device] = terminal();
        write!(keyboard, "one\n\n{}\ntwo\n\x04", "x".repeat(CONTEXT)).unwrap();
        let output = folder.command("generate lm").stdin(device).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"ok\nok\n"[..]));
        assert_has(&String::from_utf8(output.stderr).unwrap(), &["read 10 tokens", "shorten it"]);
    }

    #[test]
    fn ctrl_c_ends_an_answer_and_then_the_conversation() {
        let folder = saying("ok");
        fs::remove_file(folder.path("lm/config.json")).unwrap();
        let [mut keyboard, device] = terminal();
        let mut command = folder.command("generate lm");
        command.stdin(device).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: a forked child may make this call. A shell's `&` leaves the signal ignored.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        let wait_for = |stream: &mut dyn Read, text: &str| {
            let mut seen = Vec::new();
            while !seen.ends_with(text.as_bytes()) {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                seen.extend(byte);
            }
        };
        let id = child.id() as libc::pid_t;
        // SAFETY: it only signals the child, which has not been waited for.
        let interrupt = || assert_eq!(unsafe { libc::kill(id, libc::SIGINT) }, 0);
        for _ in 0..2 {
            writeln!(keyboard, "hi").unwrap();
            wait_for(child.stdout.as_mut().unwrap(), "ok");
            interrupt();
            wait_for(child.stdout.as_mut().unwrap(), "\n");
            wait_for(child.stderr.as_mut().unwrap(), "tokens/s\n> ");
        }
        interrupt();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    }
}
