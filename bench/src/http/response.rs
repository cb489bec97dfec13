//! Reads responses as their bytes arrive, keeping nothing but an unfinished head.

use std::io;
use std::mem::{self, MaybeUninit};

use super::body::Body;
use super::{MAX_HEAD_BYTES, MAX_HEADERS, has_connection_option, malformed};

/// Sees the parts of a response that the reader does not keep.
pub trait Observer {
    fn head(&mut self, _status: u16, _headers: &[httparse::Header]) {}
    fn data(&mut self, _data: &[u8]) {}
}

impl Observer for () {}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    pub body_bytes: u64,
    pub keep_alive: bool,
}

pub struct Reader {
    answers_head: bool,
    partial_head: Vec<u8>,
    current: Option<(Answer, Body)>,
}

impl Reader {
    /// `answers_head` says that the requests are HEAD, whose answers have no body.
    pub fn new(answers_head: bool) -> Self {
        Self {
            answers_head,
            partial_head: Vec::new(),
            current: None,
        }
    }

    /// Returns the answer once `input` completes it.
    pub fn feed(&mut self, input: &[u8], seen: &mut impl Observer) -> io::Result<Option<Answer>> {
        let mut joined = mem::take(&mut self.partial_head);
        let mut input = if joined.is_empty() {
            input
        } else {
            joined.extend_from_slice(input);
            &joined
        };
        loop {
            if let Some((answer, body)) = &mut self.current {
                body.consume(&mut input, |data| {
                    answer.body_bytes += data.len() as u64;
                    seen.data(data);
                })?;
                if !input.is_empty() {
                    return Err(malformed("bytes past the end of the answer"));
                }
                return Ok(self.take_if_at(Body::DONE));
            }
            match self.read_head(input, seen)? {
                Some(length) => input = &input[length..],
                None if input.len() > MAX_HEAD_BYTES => return Err(malformed("head too long")),
                None => {
                    self.partial_head = input.to_vec();
                    return Ok(None);
                }
            }
        }
    }

    /// The peer has closed, which completes only an answer with no other framing.
    pub fn close(&mut self) -> io::Result<Answer> {
        self.take_if_at(Body::UntilClose).ok_or_else(|| {
            io::Error::new(io::ErrorKind::UnexpectedEof, "closed before a whole answer")
        })
    }

    /// How many of the next bytes are payload for certain, and so need not be looked at.
    pub fn payload_ahead(&self) -> u64 {
        match self.current {
            Some((_, Body::Length(left))) => left,
            _ => 0,
        }
    }

    fn take_if_at(&mut self, state: Body) -> Option<Answer> {
        let taken = self.current.take_if(|(_, body)| *body == state);
        taken.map(|(answer, _)| answer)
    }

    /// Returns the head's length if it is whole. An interim head leaves `current` empty.
    fn read_head(&mut self, input: &[u8], seen: &mut impl Observer) -> io::Result<Option<usize>> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default()
            .parse_response_with_uninit_headers(&mut head, input, &mut headers)
            .map_err(malformed)?;
        let (httparse::Status::Complete(length), Some(status)) = (parsed, head.code) else {
            return Ok(None);
        };
        let body = match status {
            101 | 204 | 304 => Body::DONE,
            100..200 => return Ok(Some(length)),
            _ if self.answers_head => Body::DONE,
            _ => Body::declared(head.headers)?.unwrap_or(Body::UntilClose),
        };
        let persistent = match head.version {
            Some(0) => has_connection_option(head.headers, "keep-alive"),
            _ => !has_connection_option(head.headers, "close"),
        };
        seen.head(status, head.headers);
        let answer = Answer {
            status,
            body_bytes: 0,
            keep_alive: persistent && status != 101 && body != Body::UntilClose,
        };
        self.current = Some((answer, body));
        Ok(Some(length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, Chunked\r\n\r\n";

    #[test]
    fn an_answer_reads_the_same_in_pieces_of_any_size() {
        let chunked = format!("{CHUNKED}A;x=y\r\n0123456789\r\n1\r\n!\r\n0\r\nsum: 1\r\n\r\n");
        let interim = "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 503 No\r\nContent-Length: 2\r\n\r\nno";
        let closing = "HTTP/1.1 304 Same\r\nconnection: x, Close\r\ncontent-length: 9\r\n\r\n";
        for (text, status, body_bytes, keep_alive) in [
            (chunked.as_str(), 200, 11, true),
            (interim, 503, 2, true),
            (closing, 304, 0, false),
            (
                "HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n",
                200,
                0,
                false,
            ),
        ] {
            for size in 1..=text.len() {
                let mut reader = Reader::new(false);
                let answers: Vec<_> = (text.as_bytes().chunks(size))
                    .filter_map(|piece| reader.feed(piece, &mut ()).unwrap())
                    .map(|answer| (answer.status, answer.body_bytes, answer.keep_alive))
                    .collect();
                assert_eq!(answers, [(status, body_bytes, keep_alive)], "{size} {text}");
            }
        }
    }

    #[test]
    fn broken_chunks_are_refused() {
        for body in [
            "\r\n",
            "g\r\n",
            "1\r\nab\r\n",
            "10000000000000000\r\n",
            "0\r\n\r\nx",
        ] {
            let text = format!("{CHUNKED}{body}");
            assert!(
                Reader::new(false).feed(text.as_bytes(), &mut ()).is_err(),
                "{body}"
            );
        }
    }
}
