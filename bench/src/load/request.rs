//! The one request that a run repeats, serialised once.

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method, Uri};

pub struct Request {
    pub bytes: Vec<u8>,
    pub is_head: bool,
    /// It carries `Connection: close`.
    pub closes: bool,
}

impl Request {
    /// Adds `Host` and `Content-Length`, unless `headers` already say as much.
    pub fn new(
        method: &Method,
        url: &Uri,
        headers: &[(HeaderName, HeaderValue)],
        body: Option<&[u8]>,
    ) -> Self {
        let given = |wanted| headers.iter().find(|(name, _)| *name == wanted);
        let query = url.query().map(|q| format!("?{q}")).unwrap_or_default();
        let mut head = format!("{method} {}{query} HTTP/1.1\r\n", url.path());
        if let (None, Some(authority)) = (given(HOST), url.authority()) {
            head += &format!("host: {authority}\r\n");
        }
        let has_body =
            body.is_some() || [Method::POST, Method::PUT, Method::PATCH].contains(method);
        let body = body.unwrap_or_default();
        if has_body && given(CONTENT_LENGTH).or(given(TRANSFER_ENCODING)).is_none() {
            head += &format!("content-length: {}\r\n", body.len());
        }
        let mut bytes = head.into_bytes();
        for (name, value) in headers {
            bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend_from_slice(b"\r\n");
        bytes.extend_from_slice(body);
        Self {
            bytes,
            is_head: method == Method::HEAD,
            closes: given(CONNECTION)
                .is_some_and(|(_, v)| v.as_bytes().eq_ignore_ascii_case(b"close")),
        }
    }
}
