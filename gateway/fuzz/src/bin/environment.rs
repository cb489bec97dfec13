//! An environment value stays one value, and any file is loaded or refused with a cause.
//!
//! Input: `VALUE|FILE`. Every name but `UNSET` has that value.

#![no_main]

use gateway_fuzz::{file_with_fault, load, parse_request, parts, percent_encoded, walk};
use gateway_policy::{Env, Loaded, Severity, Source, load_system};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [value, file] = parts(input);
    let value = String::from_utf8_lossy(value);
    let env = |name: &str| (name != "UNSET").then(|| value.to_string());
    stays_one_value(&value, &env);

    let source = Source {
        name: "system.yaml",
        bytes: file,
    };
    judged(load_system(source, &env));
    if let Some(config) = judged(load(file, &env)) {
        let exported = serde_json::to_vec(&config.document).expect("a document is JSON");
        let again = judged(load(&exported, &env)).expect("an export loads");
        assert_eq!(again.document, config.document);
    }
});

fn stays_one_value(value: &str, env: Env) {
    let file = file_with_fault(
        "{abort: {http_status: ${UNSET:-503}, body: <${V}>${V:-x}, vars: [[arg_v, ==, ${V}]]}}",
    );
    let config = judged(load(file.as_bytes(), env)).expect("any value fits in text");
    for (sent, status) in [(value.to_owned(), 503), (format!("{value}0"), 200)] {
        let query = percent_encoded(sent.as_bytes());
        let message = format!("GET /?v={query} HTTP/1.0\r\n\r\n");
        let (request, _) = parse_request(&config, message.as_bytes()).expect("a valid request");
        let answer = walk(&config, request, b"");
        assert_eq!(answer.response.status, status);
        if status == 503 {
            assert_eq!(answer.prepared_body, format!("<{value}>{value}").as_bytes());
        }
    }
}

fn judged<T>(loaded: Loaded<T>) -> Option<T> {
    let mut refused = false;
    for diagnostic in &loaded.diagnostics {
        assert!(diagnostic.location.is_some(), "no place: {diagnostic}");
        refused |= diagnostic.severity == Severity::Error;
    }
    assert_eq!(loaded.value.is_none(), refused);
    loaded.value
}
