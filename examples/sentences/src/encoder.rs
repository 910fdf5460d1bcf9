//! From tokens to vectors.

use std::path::Path;

use pdc_runtime::{Model, TensorView, ThreadPool};

use crate::{Error, Tokens};

/// A model with the signature of a BERT encoder.
pub struct Encoder(Model);

impl Encoder {
    /// Loads an artifact, and proves it whole and usable, which also pages in its weights.
    ///
    /// # Safety
    ///
    /// As for [`Model::load`]: the file must be trusted, and replaced only by a rename.
    pub unsafe fn load(artifact: &Path, pool: &ThreadPool) -> Result<Encoder, Error> {
        // SAFETY: the caller vouches for the file.
        let model = unsafe { Model::load(artifact) }?.with_pool(pool);
        let encoder = Encoder(model);
        encoder.embed(&[vec![0; 2], vec![0; 3]])?;
        Ok(encoder)
    }

    /// A unit vector for each sentence, from one run. If the model was compiled with
    /// `--unpad attention_mask`, a short sentence costs no more for being beside a long one.
    pub fn embed(&self, sentences: &[Tokens]) -> Result<Vec<Vec<f32>>, Error> {
        let longest = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let shape = [sentences.len(), longest];
        let zeros = vec![0_i64; sentences.len() * longest];
        let mut ids = zeros.clone();
        let mut mask = zeros.clone();
        for (row, tokens) in sentences.iter().enumerate() {
            ids[row * longest..][..tokens.len()].copy_from_slice(tokens);
            mask[row * longest..][..tokens.len()].fill(1);
        }
        let outputs = self.0.run([
            ("input_ids", TensorView::new(&shape, &ids)?),
            ("attention_mask", TensorView::new(&shape, &mask)?),
            ("token_type_ids", TensorView::new(&shape, &zeros)?),
        ])?;

        let hidden = outputs.tensor("last_hidden_state")?;
        let width = match *hidden.shape() {
            [rows, columns, width] if [rows, columns] == shape && width > 0 => width,
            _ => return Err(Error::NoEncoder(hidden.shape().into())),
        };
        let hidden = hidden.as_slice::<f32>()?;
        let vectors = sentences.iter().enumerate().map(|(row, tokens)| {
            direction_of_mean(&hidden[row * longest * width..][..tokens.len() * width], width)
        });
        Ok(vectors.collect())
    }
}

fn direction_of_mean(vectors: &[f32], width: usize) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    for vector in vectors.chunks(width) {
        sum.iter_mut().zip(vector).for_each(|(total, element)| *total += element);
    }
    let length = sum.iter().map(|total| total * total).sum::<f32>().sqrt();
    sum.iter().map(|total| total / length.max(f32::MIN_POSITIVE)).collect()
}
