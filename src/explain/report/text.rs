//! Words and numbers as HTML.

/// Safe between tags and in a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => html += "&amp;",
            '<' => html += "&lt;",
            '>' => html += "&gt;",
            '"' => html += "&quot;",
            '\'' => html += "&#39;",
            // These would act on a terminal that the page is printed to.
            _ if character.is_control() => html.push(char::REPLACEMENT_CHARACTER),
            _ => html.push(character),
        }
    }
    html
}

/// Roughly how many small letters' room a text takes. SVG cannot wrap or shorten text by itself.
pub(super) fn width(text: &str) -> f64 {
    let of = |character| match character {
        'i' | 'j' | 'l' | 't' | 'f' | 'r' | ' ' | ',' | '.' | ':' | '-' => 0.6,
        'm' | 'w' | 'M' | 'W' | '@' | '%' => 1.6,
        'A'..='Z' | '<' | '>' | '+' | '=' | '&' | '#' => 1.25,
        '\u{2e80}'.. => 2.0,
        _ => 1.05,
    };
    text.chars().map(of).sum()
}

/// Cuts a text down to `room`, with an ellipsis.
pub(super) fn shorten(text: &str, room: f64) -> String {
    if width(text) <= room {
        return text.into();
    }
    let ends = text.char_indices().map(|(end, _)| end).take_while(|&end| width(&text[..end]) <= room - 1.5);
    format!("{}…", &text[..ends.last().unwrap_or(0)])
}

/// With commas between thousands.
pub(super) fn count(number: u64) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", count(number / 1_000), number % 1_000) }
}

pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// To so many significant digits, or to the unit if that is more and still short.
pub(super) fn figure(value: f64, digits: usize) -> String {
    let (sign, size) = (if value < 0.0 { "−" } else { "" }, value.abs());
    match size {
        0.0 => "0".into(),
        1e-4..1e9 => match digits as i32 - 1 - size.log10().floor() as i32 {
            places @ 1.. => format!("{sign}{size:.*}", places as usize),
            _ => format!("{sign}{}", count(size.round() as u64)),
        },
        _ => format!("{sign}{size:.*e}", digits - 1),
    }
}

pub(super) fn percent(part: f64, whole: f64) -> String {
    match 100.0 * (part / whole) {
        share @ 0.05..=100.0 => format!("{share:.1}%"),
        share if share > 0.0 => "&lt;0.1%".into(),
        _ => "0%".into(),
    }
}
