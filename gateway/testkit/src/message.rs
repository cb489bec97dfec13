use serde_json::Value;

/// An HTTP/1 request or response, as it arrived.
#[derive(Clone, Default)]
pub struct Message {
    pub start_line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

/// The text of an HTTP/1.1 request, from `GET /path` and lines such as `x-tenant: acme`.
pub fn request(method_and_target: &str, headers: &[&str], body: &str) -> String {
    let mut text = format!("{method_and_target} HTTP/1.1\r\nhost: localhost\r\n");
    for header in headers {
        text += &format!("{header}\r\n");
    }
    if !body.is_empty() {
        text += &format!("content-length: {}\r\n", body.len());
    }
    text + "\r\n" + body
}

impl Message {
    pub fn method(&self) -> &str {
        self.start_line.split(' ').next().unwrap()
    }

    pub fn target(&self) -> &str {
        self.start_line.split(' ').nth(1).unwrap()
    }

    pub fn status(&self) -> u16 {
        self.start_line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let named = self.headers.iter().filter(|(n, _)| n == name);
        named.map(|(_, value)| value.as_str()).collect()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// Status and text, for one assertion on both.
    pub fn outcome(&self) -> (u16, &str) {
        (self.status(), self.text())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let body = String::from_utf8_lossy(&self.body);
        write!(f, "{} {:?} {body:.2000}", self.start_line, self.headers)
    }
}
