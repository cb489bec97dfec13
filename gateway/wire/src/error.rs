use std::fmt;

/// Why a message was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireError {
    Malformed(&'static str),
    Unsupported(&'static str),
    TargetTooLong,
    HeadTooLarge,
    TooManyFields,
}

impl WireError {
    /// The status that refuses a request with this error.
    pub fn status(self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::TargetTooLong => 414,
            Self::HeadTooLarge | Self::TooManyFields => 431,
            Self::Unsupported(_) => 501,
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Malformed(cause) | Self::Unsupported(cause) => cause,
            Self::TargetTooLong => "the request line is longer than limits.max_head_bytes",
            Self::HeadTooLarge => "the head is larger than limits.max_head_bytes",
            Self::TooManyFields => "the head has more fields than limits.max_headers",
        }
    }
}

impl From<httparse::Error> for WireError {
    fn from(error: httparse::Error) -> Self {
        Self::Malformed(match error {
            httparse::Error::TooManyHeaders => return Self::TooManyFields,
            httparse::Error::HeaderName => "a header name is invalid, or a header is folded",
            httparse::Error::HeaderValue => "a header value has a control byte",
            httparse::Error::NewLine => "a line does not end in CRLF",
            httparse::Error::Status => "the status line is invalid",
            httparse::Error::Token => "the method or the target is invalid",
            httparse::Error::Version => "the protocol is not HTTP/1.0 or HTTP/1.1",
        })
    }
}

impl fmt::Display for WireError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.cause())
    }
}

impl std::error::Error for WireError {}
