//! Finds where a body ends, however its bytes are split.

use std::io;

use super::malformed;

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    /// This many bytes are still to come.
    Length(u64),
    Chunked(Chunk),
    UntilClose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Chunk {
    Size(Option<u64>),
    RestOfSizeLine(u64),
    Data(u64),
    DataEnd,
    Trailer { blank: bool },
}

impl Body {
    pub const DONE: Self = Self::Length(0);

    /// The framing that the headers declare, if any.
    pub fn declared(headers: &[httparse::Header]) -> io::Result<Option<Self>> {
        let mut length = None;
        for header in headers {
            if header.name.eq_ignore_ascii_case("transfer-encoding") {
                let last = header.value.rsplit(|&byte| byte == b',').next();
                let chunked = last.is_some_and(|c| c.trim_ascii().eq_ignore_ascii_case(b"chunked"));
                return Ok(Some(match chunked {
                    true => Self::Chunked(Chunk::Size(None)),
                    false => Self::UntilClose,
                }));
            }
            if header.name.eq_ignore_ascii_case("content-length") {
                let number = str::from_utf8(header.value)
                    .ok()
                    .and_then(|v| v.parse().ok());
                length = Some(number.ok_or_else(|| malformed("bad content-length"))?);
            }
        }
        Ok(length.map(Self::Length))
    }

    /// Takes this body's bytes off the front of `input`, and gives the payload to `data`.
    pub fn consume(&mut self, input: &mut &[u8], mut data: impl FnMut(&[u8])) -> io::Result<()> {
        while !input.is_empty() && *self != Self::DONE {
            let mut take = |wanted: u64| {
                let (taken, rest) = input.split_at(wanted.min(input.len() as u64) as usize);
                data(taken);
                *input = rest;
                wanted - taken.len() as u64
            };
            *self = match *self {
                Self::Length(left) => Self::Length(take(left)),
                Self::UntilClose => {
                    take(u64::MAX);
                    Self::UntilClose
                }
                Self::Chunked(Chunk::Data(left @ 1..)) => Self::Chunked(Chunk::Data(take(left))),
                Self::Chunked(chunk) => {
                    let byte = input[0];
                    *input = &input[1..];
                    chunk.after(byte)?.map_or(Self::DONE, Self::Chunked)
                }
            };
        }
        Ok(())
    }
}

impl Chunk {
    /// The state after one byte of framing, or `None` at the end of the body.
    fn after(self, byte: u8) -> io::Result<Option<Self>> {
        Ok(Some(match (self, byte) {
            (Self::Size(Some(size)), b'\r' | b';' | b' ' | b'\t') => Self::RestOfSizeLine(size),
            (Self::Size(size), _) => {
                let longer = (size.unwrap_or(0).checked_mul(16))
                    .zip(char::from(byte).to_digit(16))
                    .ok_or_else(|| malformed("bad chunk size"))?;
                Self::Size(Some(longer.0 + u64::from(longer.1)))
            }
            (Self::RestOfSizeLine(0), b'\n') => Self::Trailer { blank: true },
            (Self::RestOfSizeLine(size), b'\n') => Self::Data(size),
            (Self::RestOfSizeLine(_), _) => self,
            (Self::Data(_), b'\r') => Self::DataEnd,
            (Self::DataEnd, b'\n') => Self::Size(None),
            (Self::Data(_) | Self::DataEnd, _) => return Err(malformed("chunk past its size")),
            (Self::Trailer { blank: true }, b'\n') => return Ok(None),
            (Self::Trailer { .. }, b'\r') => self,
            (Self::Trailer { .. }, _) => Self::Trailer {
                blank: byte == b'\n',
            },
        }))
    }
}
