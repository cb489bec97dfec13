//! The HTTP/1.1 that the load generator, the origin and the checks share.
//!
//! None of it comes from the gateway's own codec, so that a fault there cannot hide itself.

pub mod body;
pub mod client;
pub mod pattern;
pub mod response;
pub mod tls;

/// The most header fields that a head may have.
pub const MAX_HEADERS: usize = 256;
/// The longest head that is read.
pub const MAX_HEAD_BYTES: usize = 256 * 1024;

pub fn malformed(cause: impl std::fmt::Display) -> std::io::Error {
    let message = format!("malformed HTTP: {cause}");
    std::io::Error::new(std::io::ErrorKind::InvalidData, message)
}

/// Whether a `Connection` field lists `option`.
pub fn has_connection_option(headers: &[httparse::Header], option: &str) -> bool {
    (headers.iter())
        .filter(|header| header.name.eq_ignore_ascii_case("connection"))
        .flat_map(|header| header.value.split(|&byte| byte == b','))
        .any(|listed| listed.trim_ascii().eq_ignore_ascii_case(option.as_bytes()))
}
