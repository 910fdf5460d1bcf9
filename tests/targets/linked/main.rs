//! Checks the results of two models that it is linked with, and prints the level that each chose.

use pdc_runtime::{Error, Linked, Model, Tensor};

unsafe extern "C" {
    static digits_pdc: Linked;
    static bytes_pdc: Linked;
}

fn main() -> Result<(), Error> {
    // SAFETY: pdc wrote the object files that define both.
    let (digits, bytes) =
        unsafe { (Model::from_linked(&digits_pdc)?, Model::from_linked(&bytes_pdc)?) };

    let drawings = ["###", "..#", ".##", "..#", "###", "#.#", "#.#", "###", "..#", "..#"].concat();
    let ink = Vec::from_iter(drawings.chars().map(|pixel| f32::from(pixel == '#')));
    let outputs = digits.run([("images", Tensor::new([2, 5, 3], ink)?.view())])?;
    assert_eq!(outputs.get::<i64>("digit")?, [3, 4]);

    let x = [0_u8, 1, 2, 127, 128, 200, 254, 255];
    let outputs = bytes.run([("x", Tensor::new([1, 8], x.to_vec())?.view())])?;
    let sum =
        |column| (0..).zip(x).map(|(row, x)| i32::from(x) * (32 * row + 8 * column - 128)).sum();
    assert_eq!(outputs.get::<i32>("y")?, [0, 1, 2, 3].map::<_, i32>(sum));

    let chosen =
        |model: &Model| model.levels().iter().find(|it| it.is_chosen).unwrap().name.clone();
    println!("{} {}", chosen(&digits), chosen(&bytes));
    Ok(())
}
