use crate::support::*;
use serde_json::{Value, json};

fn aborted(mut abort: Value, line: &str, headers: &[&str]) -> Driver {
    abort["http_status"] = 503.into();
    let mut driver = Driver::new();
    driver.send(
        &config(&before_upstream(json!({"abort": abort}))),
        line,
        headers,
    );
    driver
}

#[test]
fn each_form_renders() {
    for (template, wanted) in [
        (
            "$method $uri. ${uri}x $request_uri $args",
            "GET /t. /tx /t?a=%24uri&e=&a.b=7 a=%24uri&e=&a.b=7",
        ),
        (
            "$scheme $protocol $server_protocol $host $http_host",
            "http http1 HTTP/1.1 shop.test Shop.Test:81",
        ),
        (
            "$remote_addr $remote_port $server_port $route_name $status $time_iso8601",
            "192.0.2.7 4321 8080 main 0 2023-11-14T22:13:20Z",
        ),
        (
            "${arg_x ?? no one}|${arg_e ?? none}|${arg_x??}|${arg_x:-d}|${ arg_a.b }",
            "no one|||d|7",
        ),
        (
            "$5.00 $ $$ ${ ${} ${1} ${a b} 6$",
            "$5.00 $ $$ ${ ${} ${1} ${a b} 6$",
        ),
        (r"\$uri \${HOME} a\b", r"$uri ${HOME} a\b"),
        ("$arg_a<$nonsense>${UNSET:-$uri}", "$uri<>$uri"),
    ] {
        assert_eq!(
            aborted(
                json!({"body": template}),
                "/t?a=%24uri&e=&a.b=7",
                &["Host: Shop.Test:81"]
            )
            .body(),
            wanted
        );
    }
}

#[test]
fn request_text_stays_text() {
    let target = "/?v=%22%5C%0D%0A%3Cb%3E%26%27%FF&t=text/html";
    let json = aborted(json!({"body": r#"{"v": "$arg_v"}"#}), target, &[]);
    assert_eq!(
        serde_json::from_str::<Value>(json.body()).unwrap(),
        json!({"v": "\"\\\r\n<b>&'\u{fffd}"})
    );
    assert_eq!(json.headers(), ["content-type: application/json"]);
    for content_type in ["image/svg+xml", "$arg_t"] {
        let markup = aborted(
            json!({"body": "<p>$arg_v", "headers": {"Content-Type": content_type}}),
            target,
            &[],
        );
        assert_eq!(
            markup.transaction.prepared_body,
            b"<p>&quot;\\\r\n&lt;b&gt;&amp;&#39;\xff"
        );
    }
    assert_eq!(
        aborted(json!({"headers": {"X-V": "$arg_v"}}), target, &[]).headers(),
        ["x-v: \"\\%0D%0A<b>&'\u{fffd}"]
    );
}

#[test]
fn a_client_cannot_make_a_body_json() {
    assert_eq!(
        aborted(json!({"body": "$arg_v"}), "/?v=[1]", &[]).headers(),
        ["content-type: text/plain; charset=utf-8"]
    );
}

#[test]
fn a_grpc_abort_is_headers_only() {
    let abort = json!({"grpc_status": "resource_exhausted", "body": "{für 100% $http_x}", "headers": {"retry-after": 3}});
    let grpc = aborted(
        abort.clone(),
        "POST /t.S/Echo",
        &["content-type: application/grpc+proto", "x: \"q\""],
    );
    assert_eq!((grpc.transaction.response.status, grpc.body()), (200, ""));
    assert_eq!(
        grpc.headers(),
        [
            "retry-after: 3",
            "content-type: application/grpc",
            "grpc-status: 8",
            "grpc-message: {f%C3%BCr 100%25 \"q\"}"
        ]
    );
    assert_eq!(aborted(abort, "/", &[]).transaction.response.status, 503);
}
