//! `${NAME}` and `${NAME:-default}`.
//!
//! References are expanded when a value is read, long after parsing, so no value can be taken for
//! YAML. Only their own punctuation has to be hidden from the parser, for the sake of flow style.

use std::borrow::Cow;

/// What YAML would read as syntax in an unquoted reference, each with a Unicode noncharacter to
/// stand in for it. One character replaces one, so columns stay right.
const MASKS: [(char, char); 7] = [
    ('{', '\u{fdd0}'),
    ('}', '\u{fdd1}'),
    ('[', '\u{fdd2}'),
    (']', '\u{fdd3}'),
    (',', '\u{fdd4}'),
    (':', '\u{fdd5}'),
    ('#', '\u{fdd6}'),
];

pub(super) fn mask(text: &str) -> Cow<'_, str> {
    let mut masked = String::new();
    let (mut copied, mut scanned) = (0, 0);
    for start in memchr::memmem::find_iter(text.as_bytes(), "${") {
        if start < scanned || name_length(&text[start + 2..]) == 0 {
            continue;
        }
        // A quote may be the end of the scalar, and a quoted scalar needs no mask.
        let Some(length) = text[start..].find(['}', '\n', '"', '\'']) else {
            break;
        };
        scanned = start + length + 1;
        if text[..scanned].ends_with('}') {
            masked.push_str(&text[copied..start]);
            let hide = |c| {
                MASKS
                    .iter()
                    .find(|pair| pair.0 == c)
                    .map_or(c, |pair| pair.1)
            };
            masked.extend(text[start..scanned].chars().map(hide));
            copied = scanned;
        }
    }
    if copied == 0 {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(masked + &text[copied..])
    }
}

pub(super) fn unmask(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.is_ascii() || !text.contains(MASKS[0].1) {
        return text;
    }
    let show = |c| {
        MASKS
            .iter()
            .find(|pair| pair.1 == c)
            .map_or(c, |pair| pair.0)
    };
    text.chars().map(show).collect()
}

/// How much of the start of `text` is a name: a letter or `_`, then letters, digits and `_`.
pub(crate) fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.bytes()
        .take_while(|b| b.is_ascii_alphanumeric() || *b == b'_')
        .count()
}

pub(crate) struct Reference<'a> {
    pub name: &'a str,
    pub default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Reads what stands between `${` and `}`.
    pub fn parse(inside: &'a str) -> Option<Self> {
        let (name, rest) = inside.split_at(name_length(inside));
        let default = rest.strip_prefix(":-");
        (!name.is_empty() && (rest.is_empty() || default.is_some()))
            .then_some(Reference { name, default })
    }
}

/// Replaces each reference by its value, which is not searched again.
pub(super) fn expand<'a>(
    text: &'a str,
    mut value: impl FnMut(Reference) -> String,
) -> Cow<'a, str> {
    let mut expanded = String::new();
    let (mut copied, mut close) = (0, 0);
    for (start, _) in text.match_indices('$') {
        if start < copied || !text[start..].starts_with("${") {
            continue;
        }
        if close <= start {
            let Some(length) = text[start..].find('}') else {
                break;
            };
            close = start + length;
        }
        if let Some(reference) = Reference::parse(&text[start + 2..close]) {
            expanded.push_str(&text[copied..start]);
            expanded.push_str(&value(reference));
            copied = close + 1;
        }
    }
    if copied == 0 {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(expanded + &text[copied..])
    }
}
