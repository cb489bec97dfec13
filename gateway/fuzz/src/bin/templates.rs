//! Whatever a template and a request hold, request text stays text.
//!
//! Input: `TEMPLATE|VALUE`. The value is sent as an argument, a form, a header and a cookie.

#![no_main]

use gateway_fuzz::{ROOMY, file_with_fault, load, parse_request, parts, percent_encoded, walk};
use gateway_policy::Transaction;
use gateway_wire::{
    Framing, HeadParser, Names, Persistence, ResponseHead, is_field_value, write_response,
};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [template, value] = parts(input);
    let Ok(template) = str::from_utf8(template) else {
        return;
    };
    let markup = json!({
        "http_status": 503,
        "body": template,
        "headers": {"content-type": "text/html", "x-text": template, "x-value": "$arg_v"},
    });
    if let Some(answer) = abort(&markup, value) {
        for mark in b"<>\"'" {
            let count = |text: &[u8]| text.iter().filter(|byte| *byte == mark).count();
            assert!(count(&answer.prepared_body) <= count(template.as_bytes()));
        }
        assert_one_line_each(&answer.response);
    }

    // The template's own text is not escaped, so it must be fit for a JSON string.
    let template = template.replace(|c| c < ' ' || c == '"' || c == '\\', "");
    let body = format!(r#"["{template}", "$arg_v"]"#);
    if let Some(answer) = abort(&json!({"http_status": 503, "body": body}), value) {
        let [_, echoed]: [String; 2] =
            serde_json::from_slice(&answer.prepared_body).expect("the body is JSON");
        assert_eq!(echoed, String::from_utf8_lossy(value));
    }
});

fn abort(abort: &Value, value: &[u8]) -> Option<Transaction> {
    let file = file_with_fault(&json!({ "abort": abort }).to_string());
    let config = load(file.as_bytes(), &|_| None).value?;
    let mut header = value.to_vec();
    header.retain(|byte| is_field_value(&[*byte]));
    let start = format!(
        "POST /p?v={} HTTP/1.1\r\nhost: a\r\ncontent-type: application/x-www-form-urlencoded\r\n\
         content-length: {}\r\nv: ",
        percent_encoded(value),
        value.len()
    );
    let cookie = b"\r\ncookie: v=";
    let message = [start.as_bytes(), &header, cookie, &header, b"\r\n\r\n"].concat();
    let (request, _) = parse_request(&config, &message).expect("the request is valid");
    let answer = walk(&config, request, value);
    assert_eq!(answer.response.status, 503);
    Some(answer)
}

fn assert_one_line_each(head: &ResponseHead) {
    let mut written = Vec::new();
    write_response(
        &mut written,
        head,
        Framing::None,
        Persistence::Implied,
        b"-",
    );
    let mut reread = ResponseHead::default();
    let taken = HeadParser::default().response(&written, ROOMY, Names::well_known(), &mut reread);
    assert_eq!(taken, Ok(Some(written.len())));
    let names: Vec<&[u8]> = reread.fields.iter().map(|field| field.name).collect();
    assert_eq!(
        names,
        [&b"content-type"[..], b"x-text", b"x-value", b"date"]
    );
}
