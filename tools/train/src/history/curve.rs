//! The loss curve, as an SVG picture.

use std::io::Write;
use std::path::Path;

use pdc_driver::{Error, Result};

use super::History;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
/// The edges of the plot.
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 64.0;
const BOTTOM: f64 = HEIGHT - 52.0;
/// A series of more points than this has no dots.
const MAX_DOTS: usize = 40;
const MAX_TITLE_CHARS: usize = 72;

struct Series {
    name: &'static str,
    colour: &'static str,
    /// Steps and losses.
    points: Vec<(f64, f64)>,
}

impl History {
    /// The loss by step, with the validation loss at the end of each epoch, as an SVG document.
    pub fn curve(&self, title: &str) -> String {
        let validation = self.epochs().iter();
        let validation = validation.filter_map(|it| Some((it.steps as f64, it.validation?.loss)));
        let mut series = vec![
            Series { name: "training", colour: "#2b6cb0", points: self.losses().collect() },
            Series { name: "validation", colour: "#dd6b20", points: validation.collect() },
        ];
        series.retain(|series| !series.points.is_empty());

        let losses = series.iter().flat_map(|series| &series.points).map(|&(_, loss)| loss);
        let (low, high) = losses.fold((0.0_f64, 0.0_f64), |(a, b), it| (a.min(it), b.max(it)));
        let x = Axis::new(0.0, (self.steps() as f64).max(5.0), [LEFT, RIGHT]);
        let y = Axis::new(low, high, [BOTTOM, TOP]);

        let title: String = title.chars().take(MAX_TITLE_CHARS).map(escape).collect();
        let mut svg = vec![
            format!(
                "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{HEIGHT}' \
                 viewBox='0 0 {WIDTH} {HEIGHT}' font-family='sans-serif' font-size='12'>"
            ),
            format!("<rect width='{WIDTH}' height='{HEIGHT}' fill='white'/>"),
            format!("<text x='{LEFT}' y='26' font-size='16'>{title}</text>"),
        ];
        svg.extend(frame(&x, &y));
        for (index, series) in series.iter().enumerate() {
            svg.extend(series.draw(index, &x, &y));
        }
        svg.join("\n") + "\n</svg>\n"
    }

    /// Writes the [curve](Self::curve). On an error, an existing file stays as it was.
    pub fn save_curve(&self, path: impl AsRef<Path>, title: &str) -> Result<()> {
        let path = path.as_ref();
        pdc_files::replace(path, |sink| sink.write_all(self.curve(title).as_bytes()))
            .map_err(|cause| Error::writing(path, cause))
    }
}

fn frame(x: &Axis, y: &Axis) -> Vec<String> {
    let mut svg = vec![
        text((LEFT + RIGHT) / 2.0, HEIGHT - 12.0, "middle", "step"),
        text(LEFT - 8.0, TOP - 14.0, "end", "loss"),
    ];
    for (at, label) in y.ticks() {
        svg.push(format!("<path d='M{LEFT} {at:.1}H{RIGHT}' stroke='#ddd'/>"));
        svg.push(text(LEFT - 8.0, at + 4.0, "end", &label));
    }
    for (at, label) in x.ticks() {
        svg.push(format!("<path d='M{at:.1} {BOTTOM}v5' stroke='#888'/>"));
        svg.push(text(at, BOTTOM + 20.0, "middle", &label));
    }
    svg
}

impl Series {
    /// Its line, and the entry with this index in the legend.
    fn draw(&self, index: usize, x: &Axis, y: &Axis) -> Vec<String> {
        let Series { name, colour, points } = self;
        let stroke = format!("fill='none' stroke='{colour}' stroke-width='1.5'");
        let places = points.iter().map(|&(step, loss)| (x.place(step), y.place(loss)));
        let corners: Vec<_> = places.clone().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let legend = RIGHT - 190.0 + 100.0 * index as f64;
        let mut svg = vec![
            format!("<polyline points='{}' {stroke}/>", corners.join(" ")),
            format!("<path d='M{legend} {}h20' {stroke}/>", TOP - 18.0),
            text(legend + 26.0, TOP - 14.0, "start", name),
        ];
        if points.len() <= MAX_DOTS {
            let dot = |(x, y): (f64, f64)| {
                format!("<circle cx='{x:.1}' cy='{y:.1}' r='3' fill='{colour}'/>")
            };
            svg.extend(places.map(dot));
        }
        svg
    }
}

fn text(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='#444'>{text}</text>")
}

fn escape(character: char) -> String {
    match character {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        // XML has no way to write most of these.
        '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => character.escape_default().collect(),
        _ => character.into(),
    }
}

/// A range from one tick to another. Ticks are the multiples of `digit` times ten to the `power`.
struct Axis {
    digit: i32,
    power: i32,
    first: i32,
    last: i32,
    pixels: [f64; 2],
}

impl Axis {
    /// An axis with about five ticks, for a range that includes 0.
    fn new(low: f64, high: f64, pixels: [f64; 2]) -> Axis {
        let high = if high - low > 1e-300 { high } else { 1.0 };
        let least = high / 6.0 - low / 6.0;
        let power = least.log10().floor() as i32;
        let spacing = |digit: i32| f64::from(digit) * 10_f64.powi(power);
        let digit = [1, 2, 5].into_iter().find(|&digit| spacing(digit) >= least).unwrap_or(10);
        let first = (low / spacing(digit)).floor();
        let last = (high / spacing(digit)).ceil();
        Axis { digit, power, first: first as i32, last: last as i32, pixels }
    }

    fn place(&self, value: f64) -> f64 {
        self.place_tick(value / 10_f64.powi(self.power) / f64::from(self.digit))
    }

    fn place_tick(&self, tick: f64) -> f64 {
        let share = (tick - f64::from(self.first)) / f64::from(self.last - self.first);
        self.pixels[0] + share * (self.pixels[1] - self.pixels[0])
    }

    /// The place and the label of each.
    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (self.first..=self.last).map(|tick| {
            // Parsing rounds once, so the label has no stray digits.
            let value = format!("{}e{}", tick * self.digit, self.power);
            let value: f64 = value.parse().expect("that is the form of a float");
            let is_short = tick == 0 || (-4..=5).contains(&self.power);
            let label = if is_short { value.to_string() } else { format!("{value:e}") };
            (self.place_tick(tick.into()), label)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_range() {
        let cases = [
            (0.0, 2.31, "0 0.5 1 1.5 2 2.5"),
            (0.0, 0.35, "0 0.1 0.2 0.3 0.4"),
            (-3.0, 189.0, "-50 0 50 100 150 200"),
            (0.0, 0.0, "0 0.2 0.4 0.6 0.8 1"),
            (0.0, 1.7e30, "0 5e29 1e30 1.5e30 2e30"),
        ];
        for (low, high, expected) in cases {
            let axis = Axis::new(low, high, [0.0, 1.0]);
            let labels: Vec<_> = axis.ticks().map(|(_, label)| label).collect();
            assert_eq!(labels.join(" "), expected);
            assert!([low, high].iter().all(|&it| (0.0..=1.0).contains(&axis.place(it))));
        }
    }

    #[test]
    fn a_title_stays_text() {
        let svg = History::default().curve("<b>R&D</b>\x07");
        assert!(svg.contains(">&lt;b&gt;R&amp;D&lt;/b&gt;\\u{7}</text>"), "{svg}");
        assert!(!svg.contains("NaN"), "{svg}");
    }
}
