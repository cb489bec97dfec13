//! From bytes to a tree, or to the one error that prevents it.

use super::diagnostic::{Diagnostic, LineIndex, Location};
use super::reader::QUOTE_IT;
use super::tree::{RUNAWAY_ALIASES, TOO_DEEP, Tree};
use super::{MAX_FILE_BYTES, Source, env};
use std::borrow::Cow;

/// The text to parse: without a byte order mark, and with references masked.
pub(super) fn text_of(source: Source<'_>) -> Result<Cow<'_, str>, Box<Diagnostic>> {
    let bytes = source
        .bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(source.bytes);
    let refuse = |offset: usize, message: String| {
        let location = LineIndex::new(&bytes[..offset]).locate(source.name, bytes, offset);
        Box::new(Diagnostic::error(Some(location), message))
    };
    if source.bytes.len() > MAX_FILE_BYTES {
        return Err(refuse(
            0,
            format!(
                "the file is larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            ),
        ));
    }
    let text = str::from_utf8(bytes)
        .map_err(|error| refuse(error.valid_up_to(), "the file is not UTF-8 text".into()))?;
    // The parser refuses these too, but without a line.
    match bytes
        .iter()
        .position(|byte| *byte < b' ' && !b"\t\r\n".contains(byte))
    {
        Some(offset) => Err(refuse(
            offset,
            format!(
                "the control character {:#04x} is not allowed",
                bytes[offset]
            ),
        )),
        None => Ok(env::mask(text)),
    }
}

pub(super) fn file<'s>(name: &str, text: &'s str) -> Result<Tree<'s>, Box<Diagnostic>> {
    yaml(text).or_else(|error| {
        // JSON is YAML, but for details such as surrogate escapes.
        let mut json = serde_json::Deserializer::from_str(text);
        match Tree::build(&mut json, Some(text)) {
            Ok(tree) if json.end().is_ok() => Ok(tree),
            _ => Err(Box::new(syntax_error(name, text, &error))),
        }
    })
}

fn yaml(text: &str) -> Result<Tree<'_>, serde_yaml::Error> {
    refuse_deep_brackets(text)?;
    let mut tree = Tree::build(serde_yaml::Deserializer::from_str(text), Some(text))?;
    tree.respell(serde_yaml::Deserializer::from_str(text), text)?;
    Ok(tree)
}

/// The parser's time is quadratic in the depth of brackets, and it reads to the end before the tree
/// can object. So where brackets pile up, which they may also do in strings, try the text so far.
fn refuse_deep_brackets(text: &str) -> Result<(), serde_yaml::Error> {
    let (mut depth, mut suspicious) = (0usize, 2048);
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == suspicious {
            suspicious *= 2;
            let start = &text[..offset];
            match Tree::build(serde_yaml::Deserializer::from_str(start), Some(start)) {
                Err(error) if error.to_string().contains(TOO_DEEP) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

fn syntax_error(name: &str, text: &str, error: &serde_yaml::Error) -> Diagnostic {
    let (line, column) = error
        .location()
        .map_or((1, 1), |at| (at.line(), at.column()));
    let mut message =
        error
            .to_string()
            .replacen(&format!(" at line {line} column {column}"), "", 1);
    if let Some(start) = message.find(TOO_DEEP) {
        // Before it stands a path as long as the nesting.
        message.drain(..start);
    }
    // The parser has a limit on aliases too, whose message does not name them.
    if message == "repetition limit exceeded" {
        message = RUNAWAY_ALIASES.to_owned();
    }
    let help = syntax_help(text, line, column, &message);
    let location = Location {
        file: name.to_owned(),
        line,
        column,
    };
    Diagnostic {
        help,
        ..Diagnostic::error(Some(location), message)
    }
}

fn syntax_help(text: &str, line: usize, column: usize, message: &str) -> Option<String> {
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let help = match written.chars().nth(column.saturating_sub(1)) {
        Some('\t') => "indent with spaces, not tabs",
        _ if written.starts_with("```") => "remove the lines of Markdown's code fence",
        _ if message.contains("tag") || message.contains("block scalar") => QUOTE_IT,
        Some('>' | '!' | '*' | '|' | '@' | '%' | '&' | '`') => QUOTE_IT,
        _ => {
            // Text copied from a web page has these, and the parser stumbles only further on.
            let (number, _) = (1..=line).zip(text.lines()).find(|(_, written)| {
                ["\u{a0}", "-\u{a0}"]
                    .iter()
                    .any(|start| written.trim_start_matches(' ').starts_with(start))
                    || written.contains(":\u{a0}")
            })?;
            return Some(format!(
                "line {number} has a no-break space (U+00A0), which YAML takes for a letter; use a plain space"
            ));
        }
    };
    Some(help.to_owned())
}
