//! Answers two questions in one batch, with the `model.pdc` that `pdc compile FOLDER` wrote.

use pdc_generate::{LanguageModel, Message, Prompt, Result, Sequence};
fn main() -> Result<()> {
    // SAFETY: pdc wrote the file, and nothing changes it while it is loaded.
    let model = unsafe { LanguageModel::load("model.pdc") }?;
    let ask = |text| model.start(Prompt::Chat(&[Message::user(text)]), &model.options());
    let mut batch = vec![ask("Why is the sky blue?")?, ask("Name a prime number.")?];
    while !batch.is_empty() {
        Sequence::step_together(&mut batch).into_iter().collect::<Result<Vec<_>>>()?;
        batch.extract_if(.., |it| it.end().is_some()).for_each(|it| println!("{}", it.text()));
    }
    Ok(())
}
