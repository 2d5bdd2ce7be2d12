//! Bringing the JSON that Python and XGBoost write within the standard.

/// Copies `json`, and lets `write` add each word that stands outside a string: a number, `true`, `NaN` and so on.
pub(super) fn respell(json: &[u8], write: impl Fn(&[u8], &mut Vec<u8>)) -> Vec<u8> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
    let (mut copy, mut rest) = (Vec::with_capacity(json.len()), json);
    while let Some(first) = rest.first() {
        let length = match first {
            b'"' => string_length(rest),
            _ => rest.iter().take_while(|byte| is_in_word(byte)).count().max(1),
        };
        let (token, after) = rest.split_at(length);
        if is_in_word(first) {
            write(token, &mut copy)
        } else {
            copy.extend_from_slice(token)
        }
        rest = after;
    }
    copy
}

/// With both quotes, or to the end if the second is missing.
fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = json.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at.min(json.len())
}

#[test]
fn strings_are_left_alone() {
    let marked =
        respell(br#"{"NaN \" 1\\":[-1.5E+3, NaN],"cut \"#, |word, copy| copy.extend([b"<", word, b">"].concat()));
    assert_eq!(str::from_utf8(&marked), Ok(r#"{"NaN \" 1\\":[<-1.5E+3>, <NaN>],"cut \"#));
}
