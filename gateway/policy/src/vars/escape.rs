//! Keeps request text as text, wherever it is written.

use serde::Serializer;
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Escape {
    None,
    Json,
    /// HTML or XML.
    Markup,
    Header,
}

impl Escape {
    /// For a body of this `content-type`.
    pub fn for_body(content_type: &[u8]) -> Escape {
        let names = |word: &[u8]| {
            content_type
                .windows(word.len())
                .any(|part| part.eq_ignore_ascii_case(word))
        };
        if names(b"html") || names(b"xml") {
            Escape::Markup
        } else if names(b"json") {
            Escape::Json
        } else {
            Escape::None
        }
    }

    pub fn write(self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Escape::None => out.extend_from_slice(text),
            Escape::Json => write_json(text, out),
            Escape::Markup => {
                for byte in text {
                    out.extend_from_slice(match byte {
                        b'&' => b"&amp;",
                        b'<' => b"&lt;",
                        b'>' => b"&gt;",
                        b'"' => b"&quot;",
                        b'\'' => b"&#39;",
                        _ => std::slice::from_ref(byte),
                    });
                }
            }
            Escape::Header => percent_encode(text, |byte| byte.is_ascii_control(), out),
        }
    }
}

pub(crate) fn percent_encode(text: &[u8], is_encoded: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    for &byte in text {
        if is_encoded(byte) {
            out.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
        } else {
            out.push(byte);
        }
    }
}

fn write_json(text: &[u8], out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        // Writing to a vector cannot fail.
        let _ = serde_json::Serializer::with_formatter(&mut *out, Unquoted)
            .serialize_str(chunk.valid());
        if !chunk.invalid().is_empty() {
            out.extend_from_slice("\u{fffd}".as_bytes());
        }
    }
}

/// The quotes are the template's to write.
struct Unquoted;

impl serde_json::ser::Formatter for Unquoted {
    fn begin_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }

    fn end_string<W: ?Sized + io::Write>(&mut self, _: &mut W) -> io::Result<()> {
        Ok(())
    }
}
