//! Dates, and the ways in which people write them.

use fastrand::Rng;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date as someone wrote it, and as `YYYY-MM-DD`.
pub struct Example {
    pub written: String,
    pub normal: String,
}

/// One date in seven is held out: training sees it in no form.
pub fn example(rng: &mut Rng, is_held_out: bool) -> Example {
    let (year, month, day) = loop {
        let year = rng.usize(1900..2100);
        let month = rng.usize(1..=12);
        let day = rng.usize(1..=31);
        let days = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1];
        if day <= days && (year + month + day).is_multiple_of(7) == is_held_out {
            break (year, month, day);
        }
    };
    let name = MONTHS[month - 1];
    let suffix = ordinal_suffix(day);
    let written = match rng.usize(..7) {
        0 => format!("{day} {name} {year}"),
        1 => format!("{name} {day}, {year}"),
        2 => format!("the {day}{suffix} of {name}, {year}"),
        3 => format!("{} {day}{suffix} {year}", &name[..3]),
        4 => format!("{month:02}/{day:02}/{year}"),
        5 => format!("{day}.{month}.{year}"),
        _ => format!("{year} {} {day}", &name[..3]),
    };
    Example { written, normal: format!("{year}-{month:02}-{day:02}") }
}

fn ordinal_suffix(day: usize) -> &'static str {
    match day {
        1 | 21 | 31 => "st",
        2 | 22 => "nd",
        3 | 23 => "rd",
        _ => "th",
    }
}
