//! Reads a line of text in a picture, with a PP-OCR recogniser and CTC beam search.
//!
//! The recogniser's characters come one on each line, as in the dictionary that is published with it.
//!
//! ```sh
//! cargo run --release --example read_line -- recogniser.onnx characters.txt line.png
//! ```

use std::error::Error;
use std::{env, fs};

use image::RgbImage;
use image::imageops::{FilterType, resize};
use pdc_compiler::runtime::Tensor;
use pdc_compiler::{Options, Source};
use pdc_ctc::Decoder;

const HEIGHT: u32 = 48;
const BLANK: usize = 0;

/// The picture at the model's height, as planes of blue, green and red from -1 to 1.
fn planes(picture: &RgbImage) -> Result<Tensor, Box<dyn Error>> {
    let width = (picture.width() * HEIGHT).div_ceil(picture.height()).max(HEIGHT);
    let picture = &resize(picture, width, HEIGHT, FilterType::Triangle);
    let plane =
        |channel| picture.pixels().map(move |pixel| f32::from(pixel[channel]) / 127.5 - 1.0);
    let elements: Vec<f32> = (0..3).rev().flat_map(plane).collect();
    Ok(Tensor::new([1, 3, HEIGHT as usize, width as usize], elements)?)
}

fn read(model: &str, characters: &str, picture: &str) -> Result<(), Box<dyn Error>> {
    let dictionary = fs::read_to_string(characters)?;
    // The model's classes are the blank, the dictionary, and a space.
    let characters: Vec<&str> = [""].into_iter().chain(dictionary.lines()).chain([" "]).collect();
    let picture = planes(&image::open(picture)?.to_rgb8())?;

    let model = Source::load(model, &Options::default())?.compile()?.model()?;
    let outputs = model.run([(model.inputs()[0].name.as_str(), picture.view())])?;
    let frames = outputs.tensor(&model.outputs()[0].name)?;
    if frames.shape().last() != Some(&characters.len()) {
        let shape = frames.shape();
        let classes = characters.len();
        return Err(format!(
            "the model gives {shape:?}, but the dictionary makes {classes} classes"
        )
        .into());
    }

    let decoder = Decoder::new(characters.len(), BLANK).with_top_probability(0.9999);
    for hypothesis in decoder.decode(frames.as_slice()?)?.iter().take(3) {
        let text: String = hypothesis.label.iter().map(|&class| characters[class]).collect();
        println!("{:5.1}%  {text}", 100.0 * hypothesis.score.exp());
    }
    Ok(())
}

fn main() {
    let result = match &Vec::from_iter(env::args())[1..] {
        [model, characters, picture] => read(model, characters, picture),
        _ => Err("usage: read_line RECOGNISER CHARACTERS.txt LINE.png".into()),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
