//! The examples that end each command's help.

pub const COMPILE: &str = "Examples:
  pdc compile model.onnx -o model.pdc
  pdc compile SmolLM2-135M-Instruct -o model.pdc
  pdc compile paddle/inference.json -o model.pdc
  pdc compile model.onnx -o model.pdc --dim batch=1 --cpu all
  pdc compile model.onnx -o model.o --emit object --target aarch64-apple-ios
  pdc compile model.onnx -o small.pdc --weights int8 --inputs in.npz";

pub const RUN: &str = "Examples:
  pdc run model.pdc --inputs in.npz --output out.npz
  pdc run model.onnx --input images=cat.npy --keep /layer1/Relu";

pub const GENERATE: &str = "Examples:
  pdc generate SmolLM2-135M-Instruct
  pdc generate SmolLM2-135M-Instruct --precision q4 --chat Hello --greedy
  pdc generate model.pdc --prompt Once --tokens 200 --temperature 0.8 --top-p 0.9
  pdc generate model.pdc --ids 1,2,3 --ids 4,5 --tokens 32 --ignore-end --json";

pub const BENCH: &str = "Examples:
  pdc bench model.pdc --inputs in.npz --seconds 5 --json
  pdc bench model.onnx --dim batch=8 --profile --trace trace.json";

pub const DUMP: &str = "Examples:
  pdc dump model.onnx --after fuse
  pdc dump model.onnx --format html --inputs in.npz -o model.html
  pdc dump model.onnx --format dot -o model.dot";

pub const INSPECT: &str = "Examples:
  pdc inspect model.pdc
  pdc inspect model.onnx --inputs in.npz --json";

pub const CHECK: &str = "Examples:
  pdc check onnx/backend/test/data/node
  pdc check my_model --gradients";

pub const GRAD: &str = "Examples:
  pdc grad model.onnx -o gradients.pdir
  pdc grad model.onnx -o gradients.pdir --of loss --wrt fc.weight";

pub const TRAIN: &str = "Examples:
  pdc train lenet.onnx --data train.npz --loss cross-entropy --epochs 3 -o lenet.pdc
  pdc train net.onnx --data train.npz --loss cross-entropy --checkpoints run --resume -o net.pdc";

pub const COMPLETIONS: &str = "Examples:
  pdc completions bash > ~/.local/share/bash-completion/completions/pdc
  pdc completions fish > ~/.config/fish/completions/pdc.fish";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::Command;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Command::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().skip(1).collect();
            assert!(!examples.is_empty(), "{command} has no examples");
            for example in examples {
                let words: Vec<_> =
                    example.split_whitespace().take_while(|&word| word != ">").collect();
                assert_eq!(words[1], command.get_name());
                assert!(Command::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}
