//! Small changes to PIR's JSON. One that finds nothing to change gives `None`.

use fastrand::Rng;
use pdc_fuzz::mutation::{FLOATS, integer, pick, rearrange};
use serde_json::Value as Json;

const ELEMENTS: [&str; 6] = ["0.t_bool", "0.t_ui8", "0.t_i32", "0.t_i64", "0.t_f16", "0.t_f32"];

/// The keys that lead to what the reader looks at.
const KEYS: [&str; 11] = ["regions", "blocks", "ops", "args", "I", "O", "A", "AT", "TT", "D", "%"];

/// Walks down at random, and changes what it finds.
pub fn mutate(json: &mut Json, rng: &mut Rng) -> Option<()> {
    match json {
        Json::Object(fields) if fields.len() == 1 && fields.contains_key("#") => {
            fields["#"] = rng.choice(ELEMENTS)?.into();
        }
        Json::Object(fields) => {
            let read = fields.iter_mut().filter(|(key, _)| KEYS.contains(&key.as_str()));
            mutate(rng.choice(Vec::from_iter(read))?.1, rng)?;
        }
        Json::Array(list) if list.len() > 1 && rng.u8(..10) == 0 => rearrange(list, rng)?,
        Json::Array(list) => mutate(pick(list, rng)?, rng)?,
        Json::Bool(flag) => *flag ^= true,
        Json::Number(number) if number.is_f64() && rng.bool() => {
            *json = (*rng.choice(FLOATS)?).into();
        }
        Json::Number(_) => *json = integer(rng).into(),
        _ => return None,
    }
    Some(())
}
